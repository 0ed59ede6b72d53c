load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "offload",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)
