# libFuzzer, which tools/fuzz links with code that GCC has instrumented.
channels:
  - conda-forge
dependencies:
  - compiler-rt22_linux-64=22.1.5
