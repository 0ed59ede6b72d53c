load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "schedules",
    visibility = ["//visibility:public"],
    deps = ["//optimizers:common"],
)
