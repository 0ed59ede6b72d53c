load("//bazel:defs.bzl", "benday_library", "benday_test")

package(
    default_testonly = True,
    default_visibility = ["//:__subpackages__"],
)

exports_files(
    ["backend_conformance.h"],
    visibility = ["//api:__pkg__"],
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

benday_library(
    name = "backend_conformance",
    srcs = [
        "backend_conformance.cc",
        "conformance_cases.cc",
        "conformance_cases.h",
    ],
    hdrs = ["backend_conformance.h"],
    deps = [":testing"],
    alwayslink = True,
)

benday_test(
    name = "op_check_test",
    deps = [
        ":op_check",
        "//api:testing",
        "//backends/cpu",
        "//ops:vocabulary",
    ],
)

benday_test(
    name = "backend_conformance_test",
    deps = [
        ":backend_conformance",
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)
