load("//bazel:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "outline",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//ops/graphcore:vocabulary",
    ],
)

benday_test(
    name = "outline_test",
    deps = [
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
    ],
)
