load("//bazel:defs.bzl", "benday_library")

benday_library(
    name = "patterns",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns/accumulate",
        "//patterns/autodiff",
        "//patterns/lower",
        "//patterns/memory",
        "//patterns/recognize",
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
