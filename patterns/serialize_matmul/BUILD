load("//bazel:defs.bzl", "benday_library", "benday_plugin", "benday_test")

benday_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    visibility = ["//:__subpackages__"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "serialize_matmul",
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
        "//ops:vocabulary",
        "//patterns:matchers",
        "//patterns/serialize_batch:cut",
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
    ],
)
