load("//tools/rules:defs.bzl", "benday_plugin", "benday_public_library")

benday_public_library(
    name = "options",
    srcs = ["strategy.cc"],
    hdrs = [
        "notes.h",
        "strategy.h",
    ],
    deps = ["//core:api"],
)

benday_plugin(
    name = "strategy",
    srcs = ["plugin.cc"],
    visibility = ["//visibility:public"],
    deps = [":options"],
)
