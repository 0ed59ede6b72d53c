load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "sparse",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:matchers",
    ],
)

benday_test(
    name = "sparse_test",
    deps = [
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
    ],
)
