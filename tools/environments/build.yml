# The compiler and every library that the C++ code links.
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=15.3.0
  - sysroot_linux-64=2.28
  - onednn=3.13.4=threadpool*
  - patchelf=0.19.2
  - libonnx=1.22.0
  - libprotobuf=7.35.1
  - libabseil=20260526.0
  - gtest=1.17.0
  - gmock=1.17.0
  - benchmark=1.9.5
  - libhwy=1.4.0
  - re2=2025.11.05
  - nlohmann_json=3.12.0
  - nanobind=2.12.0
  - python=3.11
