load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "memory",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)

benday_test(
    name = "memory_test",
    deps = [
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)
