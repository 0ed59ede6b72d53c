load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "autodiff",
    visibility = ["//visibility:public"],
    deps = [
        "//ops:backpropagate",
        "//ops:vocabulary",
        "//patterns:step",
    ],
)
