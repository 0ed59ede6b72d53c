# Each test starts jobs of several ranks on this machine, with mpirun.

load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_binary")

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = [
            "jobs.py",
            "subjects.py",
            ":collectives",
        ],
    )
    for test in glob(["*_test.py"])
]

benday_binary(
    name = "collectives",
    testonly = True,
    srcs = ["collectives.cc"],
    data = ["//backends/mpi:libbenday_mpi.so"],
    deps = [
        "//backends/reference",
        "//frontend",
        "//third_party:googletest",
    ],
)
