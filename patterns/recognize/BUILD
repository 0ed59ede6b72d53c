load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "recognize",
    visibility = ["//visibility:public"],
    deps = [
        "//ops/composites:vocabulary",
        "//patterns:matchers",
        "//patterns:relative_terms",
        "//patterns/padding:vocabulary",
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
