load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "shard",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)
