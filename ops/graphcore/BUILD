load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "graphcore",
    visibility = ["//visibility:public"],
    deps = ["//ops:vocabulary"],
)
