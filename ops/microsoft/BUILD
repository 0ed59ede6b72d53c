load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "microsoft",
    visibility = ["//visibility:public"],
    deps = [
        "//ops/onnx:formulas",
        "//ops/quantized:vocabulary",
    ],
)
