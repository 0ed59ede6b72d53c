load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "widen",
    visibility = ["//visibility:public"],
    deps = ["//ops:vocabulary"],
)
