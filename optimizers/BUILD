load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_library", "benday_public_library")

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

benday_public_library(
    name = "common",
    hdrs = ["common.h"],
    deps = [":vocabulary"],
)

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_pytest(name = "trainer_test")
