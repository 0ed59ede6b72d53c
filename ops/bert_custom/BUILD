load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "bert_custom",
    visibility = ["//visibility:public"],
)
