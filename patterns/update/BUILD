load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "update",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:vocabulary",
        "//optimizers:vocabulary",
        "//patterns:step",
        "//patterns/serialize_matmul:vocabulary",
    ],
)
