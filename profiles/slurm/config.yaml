# Needs `pip install '.[slurm]'`. docs/cluster.md explains it.
executor: slurm
jobs: 50
local-cores: 2
retries: 2 # each retry asks for more memory and time
latency-wait: 60
keep-going: true
# An attack and its evaluation share one submission, which also frees the large temporary file at once.
groups:
  attack: score
  attack_large: score
  evaluate: score
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
