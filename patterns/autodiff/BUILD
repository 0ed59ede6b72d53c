load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "autodiff",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:backpropagate",
        "//patterns:step",
    ],
)
