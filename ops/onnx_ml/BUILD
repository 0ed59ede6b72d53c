load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "onnx_ml",
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host:host_backend",
        "//backends/host:kernel_support",
        "//ops/onnx:formulas",
        "//ops/ordering:vocabulary",
    ],
)

benday_test(
    name = "onnx_ml_test",
    deps = [
        ":onnx_ml",
        "//:testing",
    ],
)
