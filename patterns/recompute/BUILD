load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "recompute",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)
