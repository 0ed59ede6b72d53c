load("//tools/rules:defs.bzl", "benday_library", "benday_test")

package(
    default_testonly = True,
    default_visibility = ["//:__subpackages__"],
)

filegroup(
    name = "public_headers",
    srcs = [
        "op_check.h",
        "testing.h",
    ],
)

benday_library(
    name = "testing",
    srcs = [
        "test_program.cc",
        "testing.cc",
    ],
    hdrs = [
        "test_program.h",
        "testing.h",
    ],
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

benday_library(
    name = "op_check",
    srcs = ["op_check.cc"],
    hdrs = ["op_check.h"],
    deps = [":testing"],
)

benday_test(
    name = "op_check_test",
    deps = [
        ":op_check",
        "//:testing",
        "//backends/cpu",
        "//ops:vocabulary",
    ],
)
