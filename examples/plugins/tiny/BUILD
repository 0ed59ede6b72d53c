load("@benday//tools/rules:defs.bzl", "benday_plugin", "benday_test")

package(default_visibility = ["//visibility:public"])

benday_plugin(
    name = "tiny",
    deps = ["@benday//backends/host:host_backend"],
)

benday_test(
    name = "tiny_test",
    deps = [
        ":tiny",
        "@benday//backends/conformance",
    ],
)
