# Formatters and linters for C++ and Bazel files.
channels:
  - conda-forge
dependencies:
  - clang-tools=21.1.8
  - clang-21=21.1.8 # For its built-in headers.
  - buildifier
