load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_public_library(
    name = "options",
    hdrs = ["precision.h"],
    deps = ["//core:api"],
)

benday_plugin(
    name = "precision",
    visibility = ["//visibility:public"],
    deps = [
        ":options",
        "//ops/convolution:window",
    ],
)
