load("//bazel:defs.bzl", "benday_library")

benday_library(
    name = "patterns",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns/accumulate",
        "//patterns/autodiff",
        "//patterns/lower",
        "//patterns/memory",
        "//patterns/offload",
        "//patterns/outline",
        "//patterns/pipeline",
        "//patterns/place",
        "//patterns/recognize",
        "//patterns/recompute",
        "//patterns/replicate",
        "//patterns/serialize_batch",
        "//patterns/serialize_matmul",
        "//patterns/shard",
        "//patterns/simplify",
        "//patterns/sparse",
        "//patterns/update",
        "//patterns/widen",
    ],
)

benday_library(
    name = "matchers",
    hdrs = ["matchers.h"],
    visibility = [":__subpackages__"],
    deps = ["//ops:vocabulary"],
)

benday_library(
    name = "step",
    srcs = [
        "runs.cc",
        "step.cc",
        "step_loop.cc",
    ],
    hdrs = [
        "runs.h",
        "step.h",
        "step_loop.h",
    ],
    copts = ["-fvisibility=hidden"],
    visibility = [":__subpackages__"],
    deps = ["//ops:vocabulary"],
)
