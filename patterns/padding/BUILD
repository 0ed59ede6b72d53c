load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "padding",
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
        "//ops/composites:vocabulary",
        "//patterns:matchers",
        "//patterns:relative_terms",
        "//patterns/strategy:options",
    ],
)
