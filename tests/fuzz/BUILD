load("//tools/rules:defs.bzl", "benday_binary", "benday_library", "benday_test")

package(default_testonly = True)

benday_library(
    name = "targets",
    srcs = glob(["*_target.cc"]) + ["targets.cc"],
    hdrs = ["targets.h"],
    deps = [
        "//backends/cpu",
        "//backends/reference",
        "//core/testing",
        "//frontend",
        "//ops:ir_ops",
        "//ops/graphcore",
        "//ops/losses",
        "//ops/onnx",
        "//optimizers",
        "//patterns",
    ],
)

benday_library(
    name = "mutators",
    srcs = [
        "onnx_mutator.cc",
        "text_mutators.cc",
    ],
    hdrs = ["mutators.h"],
    deps = [
        "//core/testing",
        "//third_party:onnx",
    ],
)

benday_library(
    name = "entry",
    srcs = ["entry.cc"],
    deps = [
        ":mutators",
        ":targets",
    ],
    alwayslink = True,
)

# --config=fuzz links this into every program.
benday_library(
    name = "coverage",
    testonly = False,
    srcs = ["coverage.cc"],
    visibility = ["//visibility:public"],
    alwayslink = True,
)

# tools/fuzz builds this, and says where libFuzzer is.
benday_binary(
    name = "fuzzer",
    linkopts = [
        "$(libfuzzer)",
        "-lpthread",
    ],
    tags = ["manual"],
    deps = [":entry"],
)

benday_test(
    name = "replay_test",
    size = "medium",
    deps = [
        ":mutators",
        ":targets",
        "//third_party:onnx",
    ],
)
