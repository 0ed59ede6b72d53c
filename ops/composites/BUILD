load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "composites",
    visibility = ["//visibility:public"],
    deps = ["//ops:vocabulary"],
)
