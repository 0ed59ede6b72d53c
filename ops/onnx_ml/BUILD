load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "onnx_ml",
    visibility = ["//visibility:public"],
)

benday_test(
    name = "onnx_ml_test",
    deps = [
        ":onnx_ml",
        "//:testing",
    ],
)
