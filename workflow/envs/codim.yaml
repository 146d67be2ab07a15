# A conda environment for a checkout: `conda env create --name codim --file workflow/envs/codim.yaml`.
# Under `--sdm conda`, jobs get a copy without the checkout, which works for any installation: see codim/plan/directives.py.
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  - pip:
      - --constraint ../../constraints.txt
      - --editable ../..
