# Needs `pip install '.[slurm]'`. docs/cluster.md explains it.
executor: slurm
jobs: 50
local-cores: 2
retries: 2 # each retry asks for more memory and time
latency-wait: 60
keep-going: true
slurm-init-seconds-before-status-checks: 10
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
  # slurm_account: my-account
  # slurm_partition: my-partition
