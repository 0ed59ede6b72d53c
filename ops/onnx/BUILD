load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "onnx",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//visibility:public"],
    deps = [
        "//ops/convolution:window",
        "//ops/ordering:vocabulary",
    ],
)
