load("//bazel:defs.bzl", "benday_library", "benday_plugin")

package(default_visibility = ["//:__subpackages__"])

benday_library(
    name = "window",
    srcs = ["window.cc"],
    hdrs = [
        "vocabulary.h",
        "window.h",
    ],
    copts = ["-fvisibility=hidden"],
    deps = [
        "//core",
        "//ops:vocabulary",
    ],
)

benday_plugin(
    name = "convolution",
    srcs = ["plugin.cc"],
    deps = [
        ":window",
        "//ops:vocabulary",
    ],
)
