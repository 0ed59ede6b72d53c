load("//bazel:defs.bzl", "benday_library")

benday_library(
    name = "optimizers",
    visibility = ["//visibility:public"],
    deps = [
        "//optimizers/adam",
        "//optimizers/schedules",
        "//optimizers/sgd",
    ],
)

benday_library(
    name = "common",
    hdrs = ["common.h"],
    visibility = [":__subpackages__"],
    deps = [":vocabulary"],
)

benday_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    visibility = ["//visibility:public"],
    deps = ["//ops:vocabulary"],
)
