load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "offload",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:vocabulary",
        "//patterns:step",
    ],
)
