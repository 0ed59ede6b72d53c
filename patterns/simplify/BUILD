load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "simplify",
    visibility = ["//visibility:public"],
    deps = [
        "//ops/composites:vocabulary",
        "//ops/convolution:window",
        "//ops/quantized:vocabulary",
        "//patterns:matchers",
        "//patterns/strategy:options",
    ],
)

benday_test(
    name = "simplify_test",
    deps = [
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)
