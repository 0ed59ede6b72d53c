load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "recognize",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:matchers",
    ],
)

benday_test(
    name = "recognize_test",
    deps = [
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)
