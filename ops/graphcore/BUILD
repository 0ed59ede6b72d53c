load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

package(default_visibility = ["//visibility:public"])

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "graphcore",
    deps = [
        ":vocabulary",
        "//backends/host:host_backend",
    ],
)
