load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "replicate",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:vocabulary",
        "//patterns:step",
    ],
)
