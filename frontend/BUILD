# Trainer and Runner: all that the Python package does, for C++ programs too.

load("//bazel:defs.bzl", "benday_library")

benday_library(
    name = "frontend",
    srcs = glob(
        ["*.cc"],
        exclude = ["*_test.cc"],
    ),
    hdrs = glob(["*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//ops/graphcore:vocabulary",
        "//ops/losses:vocabulary",
        "//ops/ordering:vocabulary",
        "//third_party:crc32c",
    ],
)
