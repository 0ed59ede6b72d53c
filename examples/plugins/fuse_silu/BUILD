load("@benday//tools/rules:defs.bzl", "benday_plugin", "benday_test")

package(default_visibility = ["//visibility:public"])

benday_plugin(name = "fuse_silu")

benday_test(
    name = "fuse_silu_test",
    deps = [":fuse_silu"],
)
