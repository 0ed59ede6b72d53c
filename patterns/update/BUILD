load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "update",
    visibility = ["//visibility:public"],
    deps = [
        "//optimizers:vocabulary",
        "//patterns:matchers",
        "//patterns:step",
        "//patterns/serialize_matmul:vocabulary",
    ],
)
