# The core is one shared library, so that a program and its plugins share it.

load("//tools/rules:defs.bzl", "KERNEL_COPTS", "benday_binary", "benday_library", "benday_public_library", "benday_test")

HEADERS = glob(["*/*.h"])

ONNX_SOURCES = glob(
    ["model/onnx_*.cc"],
    exclude = ["**/*_test.cc"],
)

# For programs: the interface of plugins, and sessions, files and the loader.
benday_library(
    name = "core",
    visibility = [
        ":__subpackages__",
        "//examples:__pkg__",
        "//frontend:__pkg__",
        "//models:__subpackages__",
        "//tests:__subpackages__",
    ],
    deps = [
        ":api",
        ":headers",
    ],
)

# For plugins, built in or not.
benday_public_library(
    name = "api",
    srcs = [":libbenday.so"],
    hdrs = [
        "base/attributes.h",
        "base/control_groups.h",
        "base/dtype.h",
        "base/extensions.h",
        "base/finite.h",
        "base/fork.h",
        "base/interruption.h",
        "base/rounding.h",
        "base/scratch_file.h",
        "base/status.h",
        "base/string_elements.h",
        "base/tensor.h",
        "base/tensor_type.h",
        "ir/alias_analysis.h",
        "ir/buffer_plan.h",
        "ir/builder.h",
        "ir/graph.h",
        "ir/op.h",
        "ir/program.h",
        "ir/rewrite.h",
        "ir/variable.h",
        "model/model.h",
        "plugin/backend.h",
        "plugin/budget.h",
        "plugin/communicator.h",
        "plugin/device_memory.h",
        "plugin/optimizer.h",
        "plugin/pass.h",
        "plugin/pipeline.h",
        "plugin/plugin.h",
        "plugin/registry.h",
    ],
    deps = [
        ":interface_hash",
        "//third_party:abseil",
    ],
)

# A plugin loads only if it was built against the same public headers.
genrule(
    name = "hash_interface",
    srcs = ["//:public_headers"],
    outs = ["plugin/interface_hash.h"],
    cmd = """
        hash=$$(cat $(SRCS) | sha256sum | cut -c1-16)
        printf '#define BENDAY_INTERFACE_HASH "%s"\\n' $$hash >$@
    """,
)

benday_library(
    name = "interface_hash",
    hdrs = ["plugin/interface_hash.h"],
)

benday_library(
    name = "headers",
    hdrs = HEADERS,
    deps = [
        ":interface_hash",
        "//third_party:abseil",
    ],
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
        "//patterns/strategy:options",
    ],
)
