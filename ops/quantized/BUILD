load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_public_library(
    name = "vocabulary",
    srcs = ["vocabulary.cc"],
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "quantized",
    srcs = ["plugin.cc"],
    visibility = ["//visibility:public"],
    deps = [":vocabulary"],
)
