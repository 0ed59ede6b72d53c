load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "absorb",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:matchers",
    ],
)

benday_test(
    name = "absorb_test",
    deps = [
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
    ],
)
