load("//bazel:defs.bzl", "benday_library", "benday_plugin")

benday_plugin(
    name = "replicate",
    srcs = glob(["*.cc"]) + ["passes.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
        "//ops:vocabulary",
        "//patterns:step",
    ],
)

benday_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    visibility = ["//backends:__subpackages__"],
    deps = ["//ops:vocabulary"],
)
