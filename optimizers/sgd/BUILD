load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "sgd",
    visibility = ["//visibility:public"],
    deps = ["//optimizers:common"],
)
