# The cost model: the memory and the time of a program on IPUs.

load("//tools/rules:defs.bzl", "benday_library", "benday_test")

benday_library(
    name = "model",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "*_test.cc",
            "device.h",
            "estimate.h",
        ],
    ),
    hdrs = [
        "device.h",
        "estimate.h",
    ],
    copts = ["-fvisibility=hidden"],
    visibility = ["//backends/ipu_sim:__subpackages__"],
    deps = [
        "//backends/host:report",
        "//backends/host:residence",
        "//core:api",
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//ops/ordering:vocabulary",
        "//patterns/strategy:options",
    ],
)

benday_test(
    name = "planner_test",
    deps = [":model"],
)

benday_test(
    name = "estimate_test",
    deps = [
        ":model",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns/memory",
    ],
)
