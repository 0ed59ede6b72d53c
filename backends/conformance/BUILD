# The suite that every backend must pass.

load("//tools/rules:defs.bzl", "benday_library", "benday_test")

package(default_testonly = True)

exports_files(["conformance.h"])

benday_library(
    name = "conformance",
    srcs = [
        "cases.cc",
        "cases.h",
        "conformance.cc",
    ],
    hdrs = ["conformance.h"],
    implementation_deps = ["//core/testing"],
    visibility = ["//visibility:public"],
    alwayslink = True,
)

benday_test(
    name = "conformance_test",
    deps = [
        ":conformance",
        "//backends/cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)
