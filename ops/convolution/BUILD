load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

package(default_visibility = ["//:__subpackages__"])

benday_public_library(
    name = "window",
    srcs = ["window.cc"],
    hdrs = [
        "vocabulary.h",
        "window.h",
    ],
    deps = [
        "//core:api",
        "//ops:vocabulary",
    ],
)

benday_plugin(
    name = "convolution",
    srcs = ["plugin.cc"],
    deps = [
        ":window",
    ],
)
