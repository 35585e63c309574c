# The programs, torch, and the tested versions of the requirements in pyproject.toml.
# ./run adds Flite and SeaweedFS where they have a build, and applies the "CUDA:" lines on request.
name: phonoprobe
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pip
  - git
  - quarto=1.9.38
  - numpy=2.4
  - pytorch=2.10
  - torchaudio=2.10
  - pip:
      - av==19.2.0
      - dask-jobqueue==0.9.0
      - distributed==2026.11.0
      - dvc==3.68.0
      - dvc-s3==3.3.0
      - fontpkg-noto-sans-devanagari==2.7
      - httpx2==2.18.5
      - huggingface-hub==2.10.0
      - matplotlib==3.11.2
      - mypy==2.5.0
      - noto-cjk-sans-jp-regular==0.0.1
      - onnx==1.24.0
      - onnxruntime==1.32.0
      - openpyxl==3.1.5
      - pandas==3.1.2
      - peft==0.22.0
      - pocketsphinx==5.1.1
      - praat-parselmouth==0.4.7
      - praatio==6.2.2
      - pyarrow==27.0.0
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - rapidfuzz==4.1.0
      - ruff==0.17.8
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - soundfile==0.14.0
      - soxr==1.2.0
      - speechbrain==1.1.2
      - statsmodels==0.15.0
      # CUDA: - torch==2.10.0
      # CUDA: - torchaudio==2.10.0
      - transformers==5.27.1
      - --editable .[test]
