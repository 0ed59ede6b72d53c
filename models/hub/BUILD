# The files of a Hugging Face checkpoint, whatever its model.

load("//tools/rules:defs.bzl", "benday_library")

benday_library(
    name = "hub",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "//third_party:json",
    ],
)
