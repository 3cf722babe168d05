# conda env create -f environment.yml && conda activate rnnrl-lessons && jupyter lab
name: rnnrl-lessons
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.13
  - gymnasium>=1.2
  - numpy>=1.26
  - matplotlib-base>=3.10
  - tqdm
  - filelock
  - psutil
  - joblib>=1.5
  - beautifulsoup4>=4.11
  - cloudpickle
  - tblib>=3.2
  - scipy>=1.15
  - jupyterlab
  - ipywidgets
  - pytest
  - nbval
  - hypothesis
  - pip
  - pip:
      - ale-py
      - minigrid
      - onnx
      - onnxscript
      - onnxruntime
      - pettingzoo
      - -e .
