load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "adaptive",
    visibility = ["//visibility:public"],
    deps = ["//optimizers:common"],
)
