load("//bazel:defs.bzl", "benday_library")

package(
    default_testonly = True,
    default_visibility = ["//visibility:public"],
)

benday_library(
    name = "testing",
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    deps = [
        "//core",
        "//third_party:googletest",
    ],
)

# What benday_test links.
benday_library(
    name = "main",
    linkopts = ["-lgtest_main"],
    deps = [":testing"],
)
