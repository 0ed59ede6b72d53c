load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "widen",
    visibility = ["//visibility:public"],
)
