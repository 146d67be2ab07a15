# File names carry a digest of their settings, code and inputs, so Snakemake's other triggers add nothing.
rerun-triggers: mtime
rerun-incomplete: true
# The default scheduler starts an ILP solver for each decision, which takes longer than many of our jobs.
scheduler: greedy
