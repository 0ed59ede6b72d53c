# Trainer and Runner: all that the Python package does, for C++ programs too.

load("//tools/rules:defs.bzl", "benday_library")

benday_library(
    name = "frontend",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    linkopts = ["-ldl"],
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "//models/hub",
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//ops/graphcore:vocabulary",
        "//ops/losses:vocabulary",
        "//patterns/precision:options",
        "//patterns/strategy:options",
        "//third_party:crc32c",
        "//third_party:re2",
    ],
)
