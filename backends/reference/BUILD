load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "reference",
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host:host_backend",
        "//backends/host:kernel_support",
        "//ops/convolution:window",
        "//ops/ordering:vocabulary",
        "//ops/quantized:vocabulary",
    ],
)

benday_test(
    name = "kernels_test",
    deps = [
        ":reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)
