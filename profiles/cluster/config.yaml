# For PBS, SGE, LSF and others. Needs `pip install '.[cluster]'`. docs/cluster.md has their commands.
executor: cluster-generic
cluster-generic-submit-cmd: >-
  qsub -V -j oe -o logs/
  -l select=1:ncpus={threads}:mem={resources.mem_mb}mb:ngpus={resources.gpu}
  -l walltime=$(({resources.runtime} * 60))
cluster-generic-cancel-cmd: qdel
default-resources:
  gpu: 0
jobs: 50
local-cores: 2
retries: 2 # each retry asks for more memory and time
latency-wait: 60
keep-going: true
groups:
  attack: score
  attack_large: score
  evaluate: score
