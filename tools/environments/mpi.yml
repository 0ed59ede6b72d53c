# Open MPI, which only the plugin in backends/mpi links, and its `mpirun`.
channels:
  - conda-forge
dependencies:
  - openmpi=5.0.11
