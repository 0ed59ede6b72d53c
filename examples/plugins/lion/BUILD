load("@benday//tools/rules:defs.bzl", "benday_plugin", "benday_test")

package(default_visibility = ["//visibility:public"])

benday_plugin(name = "lion")

benday_test(
    name = "lion_test",
    deps = [":lion"],
)
