load("//tools/rules:defs.bzl", "benday_plugin")

benday_plugin(
    name = "ipu_sim",
    copts = ["-O2"],
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host:kernel_support",
        "//backends/host:report",
        "//backends/host:residence",
        "//backends/ipu_sim/model",
    ],
)
