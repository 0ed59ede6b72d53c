load("//bazel:defs.bzl", "benday_library", "benday_plugin", "benday_test")

benday_library(
    name = "cut",
    srcs = ["cut.cc"],
    hdrs = ["cut.h"],
    copts = ["-fvisibility=hidden"],
    visibility = ["//patterns:__subpackages__"],
    deps = [
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//ops/graphcore:vocabulary",
        "//ops/ordering:vocabulary",
        "//patterns/serialize_matmul:vocabulary",
    ],
)

benday_plugin(
    name = "serialize_batch",
    srcs = ["serialize_batch.cc"],
    visibility = ["//visibility:public"],
    deps = [
        ":cut",
        "//ops:vocabulary",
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
    ],
)
