load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_plugin(
    name = "replicate",
    srcs = glob(["*.cc"]) + ["passes.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
        "//patterns:step",
    ],
)

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)
