# The ops that Trainer's losses add to a model.

load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
)

benday_plugin(
    name = "losses",
    srcs = [
        "decoder_inputs.cc",
        "families.h",
        "logits.cc",
        "logits.h",
        "means.cc",
        "means.h",
        "plugin.cc",
        "stock.cc",
        "sums.cc",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":vocabulary",
    ],
)
