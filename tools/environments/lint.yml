# Formatters and linters for C++ and Bazel files.
channels:
  - conda-forge
dependencies:
  - clang-tools=22.1.0 # From 22 on, clang-tidy skips system headers, which is most of its work.
  - clang-22=22.1.5 # For its built-in headers.
  - buildifier
