load("//bazel:defs.bzl", "benday_library", "benday_plugin")

package(default_visibility = ["//visibility:public"])

benday_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "graphcore",
    deps = [":vocabulary"],
)
