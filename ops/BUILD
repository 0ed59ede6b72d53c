load("//bazel:defs.bzl", "benday_library", "benday_test")

benday_library(
    name = "vocabulary",
    srcs = ["op_builder.cc"],
    hdrs = [
        "macro_rules.h",
        "regions.h",
        ":public_headers",
    ],
    copts = ["-fvisibility=hidden"],
    visibility = ["//:__subpackages__"],
    deps = ["//core"],
)

filegroup(
    name = "public_headers",
    srcs = [
        "op_builder.h",
        "type_rules.h",
        "vocabulary.h",
    ],
    visibility = ["//api:__pkg__"],
)

benday_library(
    name = "backpropagate",
    srcs = ["backpropagate.cc"],
    hdrs = ["backpropagate.h"],
    copts = ["-fvisibility=hidden"],
    visibility = [
        ":__subpackages__",
        "//patterns/autodiff:__pkg__",
    ],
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
