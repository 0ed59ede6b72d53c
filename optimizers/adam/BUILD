load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "adam",
    visibility = ["//visibility:public"],
    deps = ["//optimizers:common"],
)
