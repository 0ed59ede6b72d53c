load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "place",
    visibility = ["//visibility:public"],
    deps = [
        "//patterns:step",
    ],
)
