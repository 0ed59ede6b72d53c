load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "accumulate",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)
