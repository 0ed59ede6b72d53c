# The ops that Trainer's losses add to a model.

load("//bazel:defs.bzl", "benday_library", "benday_plugin")

benday_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    visibility = ["//frontend:__pkg__"],
)

benday_plugin(
    name = "losses",
    srcs = [
        "families.h",
        "logits.cc",
        "logits.h",
        "plugin.cc",
        "stock.cc",
        "sums.cc",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
        "//ops:vocabulary",
    ],
)
