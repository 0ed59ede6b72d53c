load("//bazel:defs.bzl", "benday_library")

benday_library(
    name = "vocabulary",
    srcs = ["op_builder.cc"],
    hdrs = [
        "op_builder.h",
        "vocabulary.h",
    ],
    copts = ["-fvisibility=hidden"],
    visibility = ["//visibility:public"],
    deps = ["//core"],
)
