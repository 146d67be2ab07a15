# A conda environment that runs the workflow: `conda env create --name codim --file workflow/envs/codim.yaml`.
# Jobs use the interpreter that runs Snakemake, so activate it instead of passing `--sdm conda`.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable ../..
