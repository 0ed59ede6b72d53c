# Bazel and its JDK. Apart from build.yml because Bazel pins another protobuf.
channels:
  - conda-forge
dependencies:
  - bazel=7.7.1
