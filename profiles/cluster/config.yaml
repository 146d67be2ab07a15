# For PBS, SGE, LSF and others. Needs `pip install '.[cluster]'`. docs/cluster.md has their commands.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  qsub -V -j oe -o logs/
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb$([ {resources.gpu} = 0 ] || echo :ngpus={resources.gpu})
  -l walltime=$(({resources.runtime} * 60))
# Without it, a job that the scheduler kills would be waited for for ever. The workflow sets CODIM_PYTHON.
cluster-generic-status-cmd: '"$CODIM_PYTHON" -P -m codim.jobs.status pbs'
cluster-generic-cancel-cmd: qdel
jobs: 50
local-cores: 2
retries: 2 # each retry asks for more memory and time
latency-wait: 60
keep-going: true
# Most jobs are shorter than a wait in the queue, so they go in bundles, which run `slots` of them at a time.
group-components:
  short_train: 6
  short_score: 6
resources:
  slots: 2
set-resource-scopes:
  slots: local
  gpu: local # one for each submission, and not one for all
default-resources:
  slots: 1
  gpu: 0
  runtime: 60 # minutes, for a rule of yours that names no time
