load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "strings",
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host:host_backend",
        "//ops/onnx:formulas",
        "//third_party:re2",
    ],
)
