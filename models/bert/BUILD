# The BERT library: blocks, whole models and checkpoints.

load("//tools/rules:defs.bzl", "benday_library")

package(default_visibility = ["//visibility:public"])

CHECKPOINT = ["checkpoint*"]

benday_library(
    name = "bert",
    srcs = glob(
        ["*.cc"],
        exclude = CHECKPOINT + ["*_test.cc"],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = CHECKPOINT,
    ),
    deps = [
        "//core",
        "//patterns/strategy:options",
    ],
)

benday_library(
    name = "checkpoint",
    srcs = glob(["checkpoint*.cc"]),
    hdrs = glob(["checkpoint*.h"]),
    deps = [
        ":bert",
        "//models/hub",
    ],
)
