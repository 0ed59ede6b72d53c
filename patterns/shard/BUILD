load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "shard",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:vocabulary",
        "//patterns:step",
    ],
)
