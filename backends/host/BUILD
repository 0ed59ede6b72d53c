# What the backends that compute in host memory share.

load("//bazel:defs.bzl", "KERNEL_COPTS", "benday_library", "benday_test")

package(default_visibility = [
    "//api:__pkg__",
    "//backends:__subpackages__",
])

exports_files(
    ["host_backend.h"],
    visibility = ["//api:__pkg__"],
)

benday_library(
    name = "host_backend",
    srcs = [
        "block.cc",
        "block.h",
        "executable.cc",
        "host_backend.cc",
        "live_memory.cc",
        "live_memory.h",
        "profile.cc",
        "ranks.cc",
        "ranks.h",
        "stopper.h",
    ],
    hdrs = [
        "executable.h",
        "host_backend.h",
        "profile.h",
    ],
    copts = ["-fvisibility=hidden"],
    deps = [
        ":kernel_support",
        ":report",
        ":residence",
        "//core",
        "//ops:vocabulary",
        "//patterns/replicate:vocabulary",
        "//third_party:crc32c",
    ],
)

benday_library(
    name = "report",
    srcs = ["report.cc"],
    hdrs = ["report.h"],
    copts = ["-fvisibility=hidden"],
    deps = [
        "//core",
        "//third_party:json",
    ],
)

benday_library(
    name = "kernel_support",
    srcs = [
        "geometry.cc",
        "strided.cc",
    ],
    hdrs = [
        "geometry.h",
        "random.h",
        "scratch.h",
        "strided.h",
    ],
    copts = KERNEL_COPTS + ["-fvisibility=hidden"],
    deps = ["//core"],
)

benday_library(
    name = "residence",
    srcs = ["residence.cc"],
    hdrs = ["residence.h"],
    copts = ["-fvisibility=hidden"],
    deps = [
        "//core",
        "//ops:vocabulary",
    ],
)

benday_test(
    name = "residence_test",
    deps = [
        ":residence",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns/memory",
    ],
)
