load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "outline",
    visibility = ["//visibility:public"],
    deps = [
        "//ops/graphcore:vocabulary",
        "//patterns/strategy:options",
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
        "//patterns/strategy:options",
    ],
)
