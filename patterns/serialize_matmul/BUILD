load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library", "benday_test")

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "serialize_matmul",
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
        "//patterns:cut",
        "//patterns:matchers",
        "//patterns/strategy:options",
    ],
)

benday_test(
    name = "serialize_matmul_test",
    deps = [
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
        "//patterns/strategy:options",
    ],
)
