load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "pipeline",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)
