load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "adam",
    visibility = ["//visibility:public"],
    deps = ["//optimizers:common"],
)
