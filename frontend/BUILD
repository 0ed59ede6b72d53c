# Trainer and Runner: all that the Python package does, for C++ programs too.

load("//bazel:defs.bzl", "benday_library", "benday_plugin")

benday_library(
    name = "frontend",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "loss_ops.cc",
            "*_test.cc",
        ],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "//third_party:crc32c",
    ],
)

benday_plugin(
    name = "loss_ops",
    srcs = [
        "loss_ops.cc",
        "loss_ops.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["//ops:vocabulary"],
)
