load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_public_library(
    name = "formulas",
    srcs = ["formulas.cc"],
    hdrs = ["formulas.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "onnx",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["formulas.*"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        ":formulas",
        "//ops/composites:vocabulary",
        "//ops/convolution:window",
        "//ops/ordering:vocabulary",
        "//ops/quantized:vocabulary",
    ],
)
