load("//tools/rules:defs.bzl", "benday_library", "benday_public_library", "benday_test")

benday_public_library(
    name = "vocabulary",
    srcs = ["op_builder.cc"],
    hdrs = [
        "macro_rules.h",
        "op_builder.h",
        "regions.h",
        "type_rules.h",
        "vocabulary.h",
    ],
    deps = ["//core:api"],
)

benday_public_library(
    name = "backpropagate",
    srcs = ["backpropagate.cc"],
    hdrs = ["backpropagate.h"],
    deps = [":vocabulary"],
)

# The plugins that define the ops of vocabulary.h.
benday_library(
    name = "ir_ops",
    visibility = ["//visibility:public"],
    deps = [
        "//ops/composites",
        "//ops/convolution",
        "//ops/ordering",
        "//ops/primitives",
        "//ops/quantized",
    ],
)

benday_test(
    name = "gradients_test",
    deps = [
        ":ir_ops",
        "//backends/reference",
        "//patterns",
    ],
)
