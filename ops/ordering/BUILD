load("//bazel:defs.bzl", "benday_library", "benday_plugin")

package(default_visibility = ["//:__subpackages__"])

benday_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "ordering",
    srcs = ["plugin.cc"],
    deps = [":vocabulary"],
)
