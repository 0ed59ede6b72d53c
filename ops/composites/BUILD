load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "composites",
    visibility = ["//visibility:public"],
)
