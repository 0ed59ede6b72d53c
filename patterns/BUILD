load("//tools/rules:defs.bzl", "benday_library", "benday_public_library")

benday_library(
    name = "patterns",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns/absorb",
        "//patterns/accumulate",
        "//patterns/autodiff",
        "//patterns/lower",
        "//patterns/memory",
        "//patterns/offload",
        "//patterns/outline",
        "//patterns/padding",
        "//patterns/pipeline",
        "//patterns/place",
        "//patterns/precision",
        "//patterns/recognize",
        "//patterns/recompute",
        "//patterns/replicate",
        "//patterns/serialize_batch",
        "//patterns/serialize_matmul",
        "//patterns/shard",
        "//patterns/simplify",
        "//patterns/sparse",
        "//patterns/strategy",
        "//patterns/update",
        "//patterns/widen",
    ],
)

benday_public_library(
    name = "matchers",
    hdrs = ["matchers.h"],
    deps = ["//ops:vocabulary"],
)

benday_public_library(
    name = "relative_terms",
    hdrs = ["relative_terms.h"],
    deps = [
        ":matchers",
        "//ops/composites:vocabulary",
    ],
)

benday_public_library(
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
    deps = [
        "//ops:vocabulary",
        "//patterns/strategy:options",
    ],
)

benday_public_library(
    name = "cut",
    srcs = ["cut.cc"],
    hdrs = ["cut.h"],
    deps = [
        "//ops:vocabulary",
        "//ops/composites:vocabulary",
        "//ops/graphcore:vocabulary",
        "//patterns/serialize_matmul:vocabulary",
    ],
)
