# What turns a build into a wheel: the editor of libraries, and the headers of
# the oldest Python whose stable ABI nanobind supports.
channels:
  - conda-forge
dependencies:
  - patchelf=0.19.2
  - python=3.12
