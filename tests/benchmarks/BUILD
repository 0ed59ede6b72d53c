load("//tools/rules:defs.bzl", "benday_binary")

benday_binary(
    name = "backends",
    srcs = [
        "backends.cc",
        "graphs.cc",
        "graphs.h",
    ],
    deps = [
        "//:plugins",
        "//core",
        "//frontend",
        "//third_party:benchmark",
    ],
)

# Runs each benchmark once, and fails if any cannot run. Times are not judged.
sh_test(
    name = "backends_test",
    size = "medium",
    srcs = [":backends"],
    args = ["--benchmark_dry_run"],
)

benday_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    copts = ["-O3"],
    deps = [
        "//third_party:benchmark",
        "//third_party:highway",
    ],
)

[sh_binary(
    name = script,
    srcs = ["//python:run_python.sh"],
    args = ["$(rootpath {}.py)".format(script)],
    data = glob(["*.py"]) + [
        ":fma_peak",
        "//python",
    ],
) for script in [
    "language",
    "language_memory",
    "peers",
    "sharing",
    "steps",
]]
