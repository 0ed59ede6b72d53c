load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "lower",
    visibility = ["//visibility:public"],
)
