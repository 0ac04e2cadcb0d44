# conda env create -f environment.yml && conda activate fabnb && dvc repro
name: fabnb
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - git
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[dev,jax]
