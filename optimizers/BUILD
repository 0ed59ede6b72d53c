load("//bazel:defs.bzl", "benday_library")
load("//python:defs.bzl", "benday_pytest")

benday_library(
    name = "optimizers",
    visibility = ["//visibility:public"],
    deps = [
        "//optimizers/adam",
        "//optimizers/adaptive",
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
    visibility = ["//:__subpackages__"],
    deps = ["//ops:vocabulary"],
)

benday_pytest(name = "trainer_test")
