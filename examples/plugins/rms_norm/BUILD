load("@benday//tools/rules:defs.bzl", "benday_plugin", "benday_test")

package(default_visibility = ["//visibility:public"])

benday_plugin(
    name = "rms_norm",
    copts = ["-O3"],
)

benday_test(
    name = "rms_norm_test",
    deps = [
        ":rms_norm",
        "@benday//backends/cpu",
    ],
)
