load("@benday//tools/rules:defs.bzl", "benday_plugin", "benday_test")

package(default_visibility = ["//visibility:public"])

benday_plugin(name = "snake")

benday_test(
    name = "snake_test",
    deps = [":snake"],
)
