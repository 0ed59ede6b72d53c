load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

package(default_visibility = ["//:__subpackages__"])

benday_public_library(
    name = "vocabulary",
    hdrs = ["vocabulary.h"],
    deps = ["//ops:vocabulary"],
)

benday_plugin(
    name = "ordering",
    srcs = ["plugin.cc"],
    deps = [":vocabulary"],
)
