load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "primitives",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:backpropagate",
    ],
)
