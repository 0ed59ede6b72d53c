# What a plugin from outside may use. Each target has the public headers alone,
# so including any other is an error. docs/plugins.md lists them.

load("//bazel:defs.bzl", "benday_library")

package(default_visibility = ["//visibility:public"])

filegroup(
    name = "all_headers",
    testonly = True,
    srcs = [
        "//backends/host:host_backend.h",
        "//core:public_headers",
        "//core/testing:backend_conformance.h",
        "//core/testing:public_headers",
        "//ops:public_headers",
    ],
    visibility = ["//tests/plugins:__pkg__"],
)

# benday_plugin adds this.
benday_library(
    name = "api",
    hdrs = [
        "//core:public_headers",
        "//ops:public_headers",
    ],
    implementation_deps = ["//ops:vocabulary"],
)

# For a backend that computes in host memory.
benday_library(
    name = "host_backend",
    hdrs = ["//backends/host:host_backend.h"],
    implementation_deps = ["//backends/host:host_backend"],
    deps = [":api"],
)

# benday_test adds this, which has the fewest plugins that can compile a graph,
# differentiate it, update its weights and run it.
benday_library(
    name = "testing",
    testonly = True,
    hdrs = ["//core/testing:public_headers"],
    implementation_deps = [
        "//backends/reference",
        "//core/testing:main",
        "//core/testing:op_check",
        "//ops:ir_ops",
        "//patterns/autodiff",
        "//patterns/lower",
        "//patterns/memory",
        "//patterns/simplify",
        "//patterns/update",
    ],
    deps = [":api"],
)

benday_library(
    name = "backend_conformance",
    testonly = True,
    hdrs = ["//core/testing:backend_conformance.h"],
    implementation_deps = ["//core/testing:backend_conformance"],
)
