# Llama, Mistral, Qwen2 and Qwen3, from their checkpoints.

load("//tools/rules:defs.bzl", "benday_library")

benday_library(
    name = "decoder",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//visibility:public"],
    deps = [
        "//core",
        "//models/hub",
    ],
)
