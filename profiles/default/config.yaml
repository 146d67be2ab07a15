rerun-incomplete: true
# The default scheduler starts an ILP solver for each decision, which takes longer than many of our jobs.
scheduler: greedy
