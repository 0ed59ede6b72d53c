load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "serialize_batch",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:cut",
        "//patterns/strategy:options",
    ],
)

benday_test(
    name = "serialize_batch_test",
    deps = [
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
        "//patterns/strategy:options",
    ],
)
