load("//tools/rules:defs.bzl", "KERNEL_COPTS", "benday_binary", "benday_library", "benday_plugin", "benday_test")

benday_plugin(
    name = "cpu",
    srcs = glob(
        [
            "**/*.cc",
            "**/*.h",
        ],
        exclude = [
            "**/*_test.cc",
            "kernels/cases/*",
            "onednn/*",
            "simd/*",
            "testing/*",
        ],
    ) + ["onednn/interface.h"],
    copts = [
        "-O2",
        "-fopenmp-simd",
    ],
    data = [":libbenday_onednn.so"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":simd",
        "//backends/host:host_backend",
        "//backends/host:kernel_support",
        "//ops/composites:vocabulary",
        "//ops/convolution:window",
        "//ops/ordering:vocabulary",
        "//ops/quantized:vocabulary",
        "//optimizers:vocabulary",
        "//patterns:cut",
        "//patterns:matchers",
        "//patterns/padding:vocabulary",
        "//patterns/precision:options",
    ],
)

# The plugin opens this, from its own folder, when it first needs oneDNN.
benday_binary(
    name = "libbenday_onednn.so",
    srcs = glob(["onednn/*"]) + [
        "ops.h",
        "team.h",
    ],
    copts = ["-fvisibility=hidden"],
    linkopts = ["-Wl,--no-undefined"],
    linkshared = True,
    visibility = ["//python:__pkg__"],
    deps = [
        "//backends/host:kernel_support",
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//third_party:onednn",
    ],
)

# The inner loops. Highway compiles each source once for each instruction set,
# by making it include itself.
benday_library(
    name = "simd",
    srcs = glob(["simd/*.cc"]),
    hdrs = glob(
        ["simd/*.h"],
        exclude = ["simd/*-inl.h"],
    ),
    copts = KERNEL_COPTS + [
        "-fvisibility=hidden",
        # For MapVectors().
        "-fschedule-insns",
        "-fsched-pressure",
    ],
    textual_hdrs = glob(["simd/*-inl.h"]),
    deps = [
        "//backends/host:kernel_support",
        "//core:api",
        "//ops/composites:vocabulary",
        "//third_party:highway",
    ],
)

benday_library(
    name = "matching",
    testonly = True,
    srcs = ["testing/matching.cc"],
    hdrs = ["testing/matching.h"],
    deps = [
        "//core/testing",
        "//third_party:highway",
    ],
)

benday_test(
    name = "attention_trimming_test",
    size = "medium",
    srcs = ["passes/attention_trimming_test.cc"],
    deps = [
        ":cpu",
        ":matching",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)

benday_test(
    name = "branch_folding_test",
    size = "medium",
    srcs = ["passes/branch_folding_test.cc"],
    deps = [
        ":cpu",
        ":matching",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)

benday_test(
    name = "gradient_sharing_test",
    srcs = ["passes/gradient_sharing_test.cc"],
    deps = [
        ":cpu",
        ":matching",
        ":simd",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)

benday_test(
    name = "kernels_test",
    size = "medium",
    srcs = ["kernels/kernels_test.cc"] + glob(["kernels/cases/*"]),
    deps = [
        ":cpu",
        ":matching",
        ":simd",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
    ],
)

benday_test(
    name = "loops_test",
    srcs = ["passes/loops_test.cc"],
    deps = [
        ":cpu",
        ":matching",
        ":simd",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)

benday_test(
    name = "output_layers_test",
    srcs = ["passes/output_layers_test.cc"],
    deps = [
        ":cpu",
        ":matching",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
        "//patterns/precision:options",
    ],
)

benday_test(
    name = "passes_test",
    srcs = ["passes/passes_test.cc"],
    deps = [
        ":cpu",
        ":simd",
        "//backends/reference",
        "//ops:ir_ops",
        "//optimizers",
        "//patterns",
    ],
)

benday_test(
    name = "random_graphs_test",
    size = "medium",
    deps = [
        ":cpu",
        "//backends/reference",
        "//ops:ir_ops",
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//patterns",
    ],
)

benday_test(
    name = "weight_packing_test",
    size = "medium",
    srcs = ["passes/weight_packing_test.cc"],
    deps = [
        ":cpu",
        ":matching",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
        "//patterns/strategy:options",
    ],
)
