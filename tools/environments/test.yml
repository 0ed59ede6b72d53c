# The Python that runs Benday, and the peers that its tests compare with.
# Apart from build.yml, so that building needs none of them.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pytorch=2.13.0=cpu_mkl*
  - onnx=1.22.0
  - onnxruntime=1.26.0
  - onnxscript
  - transformers
  - peft
  - jinja2
  - safetensors
  - tokenizers
  - huggingface_hub
  - chardet
  - pillow
  - pyarrow-core
  - libparquet
  - tensorboardx
  - scikit-learn
  - pytest
  - hypothesis
  - tqdm
  - markdown-it-py
  - ruff
  - mypy
