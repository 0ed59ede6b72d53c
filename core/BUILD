# The core is one shared library, so that a program and its plugins share it.

load("//bazel:defs.bzl", "KERNEL_COPTS", "benday_binary", "benday_library", "benday_test")

HEADERS = glob(["*/*.h"])

ONNX_SOURCES = glob(
    ["model/onnx_*.cc"],
    exclude = ["**/*_test.cc"],
)

benday_library(
    name = "core",
    srcs = [":libbenday.so"],
    visibility = ["//:__subpackages__"],
    deps = [":headers"],
)

filegroup(
    name = "public_headers",
    srcs = [
        "base/attributes.h",
        "base/dtype.h",
        "base/status.h",
        "base/tensor.h",
        "base/tensor_type.h",
        "ir/buffer_plan.h",
        "ir/builder.h",
        "ir/graph.h",
        "ir/op.h",
        "ir/program.h",
        "ir/rewrite.h",
        "plugin/backend.h",
        "plugin/optimizer.h",
        "plugin/pass.h",
        "plugin/plugin.h",
        "plugin/registry.h",
        "plugin/strategy.h",
    ],
    visibility = ["//api:__pkg__"],
)

benday_library(
    name = "headers",
    hdrs = HEADERS,
    deps = ["//third_party:abseil"],
)

benday_library(
    name = "internal_headers",
    hdrs = glob(["*/internal/*.h"]),
    deps = [":headers"],
)

benday_binary(
    name = "libbenday.so",
    srcs = glob(
        [
            "*/*.cc",
            "*/internal/*.cc",
        ],
        exclude = ONNX_SOURCES + [
            "base/tensor.cc",
            "session/checkpoint.cc",
            "**/*_test.cc",
        ],
    ),
    linkopts = [
        "-Wl,-soname,libbenday.so",
        "-Wl,--no-undefined",
        "-ldl",
    ],
    linkshared = True,
    visibility = ["//visibility:public"],
    deps = [
        ":checkpoint",
        ":internal_headers",
        ":onnx_file",
        ":tensor",
    ],
)

benday_library(
    name = "tensor",
    srcs = ["base/tensor.cc"],
    copts = KERNEL_COPTS,
    deps = [":internal_headers"],
    alwayslink = True,
)

benday_library(
    name = "onnx_file",
    srcs = ONNX_SOURCES,
    deps = [
        ":internal_headers",
        "//third_party:onnx",
    ],
    alwayslink = True,
)

benday_library(
    name = "checkpoint",
    srcs = ["session/checkpoint.cc"],
    deps = [
        ":headers",
        "//third_party:json",
    ],
    alwayslink = True,
)

benday_test(
    name = "machine_memory_test",
    srcs = ["base/machine_memory_test.cc"],
    deps = [":internal_headers"],
)

benday_test(
    name = "ir_test",
    srcs = ["ir/ir_test.cc"],
    deps = [
        "//backends/reference",
        "//ops:ir_ops",
    ],
)

benday_test(
    name = "registry_test",
    srcs = ["plugin/registry_test.cc"],
    data = [
        ":libbenday.so",
        "//optimizers/sgd:libbenday_sgd.so",
    ],
    deps = [],
)

benday_test(
    name = "model_test",
    srcs = ["model/model_test.cc"],
    deps = [
        "//backends/reference",
        "//ops:ir_ops",
        "//ops/onnx",
    ],
)

benday_test(
    name = "session_test",
    srcs = ["session/session_test.cc"],
    deps = [
        "//backends/reference",
        "//ops:ir_ops",
        "//ops/onnx",
        "//optimizers",
        "//patterns",
    ],
)
