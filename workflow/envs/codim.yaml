# For `snakemake --sdm conda`. The path is relative to Snakemake's copy of this file, in .snakemake/conda.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - --editable ../..
