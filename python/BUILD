load("//tools/rules:defs.bzl", "benday_binary")

package(default_visibility = ["//visibility:public"])

exports_files([
    "run_pytest.sh",
    "run_python.sh",
])

benday_binary(
    name = "benday/_native.so",
    srcs = glob(["native/*"]),
    copts = ["-fvisibility=hidden"],
    linkshared = True,
    deps = [
        "//:plugins",
        "//frontend",
        "//models/bert",
        "//models/bert:checkpoint",
        "//models/decoder",
        "//third_party:nanobind",
        "//third_party:onnx",
    ],
)

# Runs the test environment's Python. Its runfiles put the sources and the
# extension side by side, as an installed package has them.
sh_binary(
    name = "python",
    srcs = ["run_python.sh"],
    data = glob([
        "benday/**/*.py",
        "benday/_page/*",
        "popart/*.py",
        "popdist/*.py",
    ]) + [
        "benday/_native.so",
        "bin/benday",
        "run_python.sh",
        "//:environment",
        "//backends/mpi:libbenday_mpi.so",
    ],
)

# What tools/wheel copies, with all that they link: the binding, and the libraries
# that are loaded only on demand.
filegroup(
    name = "wheel_libraries",
    srcs = [
        "benday/_native.so",
        "//backends/cpu:libbenday_onednn.so",
        "//backends/mpi:libbenday_mpi.so",
    ],
)
