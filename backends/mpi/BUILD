# Nothing links this plugin, so that nothing else needs Open MPI. JoinMpiJob()
# finds it, and the user's own libmpi, at run time.

load("//tools/rules:defs.bzl", "KERNEL_COPTS", "benday_library", "benday_plugin")

benday_plugin(
    name = "mpi",
    srcs = [
        "collectives.cc",
        "collectives.h",
        "combine.cc",
        "combine.h",
        "plugin.cc",
        "transport.cc",
        "transport.h",
    ],
    copts = KERNEL_COPTS,
    linkopts = ["-pthread"],
    visibility = ["//visibility:public"],
    deps = [":open_mpi"],
)

benday_library(
    name = "open_mpi",
    hdrs = [
        "open_mpi/mpi.h",
        "open_mpi/mpi_portable_platform.h",
    ],
    additional_linker_inputs = ["open_mpi/libmpi.so"],
    includes = ["open_mpi"],
    linkopts = ["$(location open_mpi/libmpi.so)"],
)

# The environment is in the same cache as the compiler's.
genrule(
    name = "open_mpi_files",
    srcs = ["//:environment"],
    outs = [
        "open_mpi/libmpi.so",
        "open_mpi/mpi.h",
        "open_mpi/mpi_portable_platform.h",
    ],
    cmd = """
        export BENDAY_CACHE=$${CPLUS_INCLUDE_PATH%/environments/*}
        prefix=$$($(location //:tools/environment) mpi)
        cp "$$prefix"/lib/libmpi.so "$$prefix"/include/mpi{,_portable_platform}.h $(RULEDIR)/open_mpi
    """,
    local = True,
    tools = ["//:tools/environment"],
)
