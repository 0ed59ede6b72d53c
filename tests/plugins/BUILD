# Plugins from outside, in Python and the command. They are those of
# examples/plugins, whose own tests run from here too.

load("//bazel:defs.bzl", "benday_plugin")
load("//python:defs.bzl", "benday_pytest")

EXAMPLES = [
    "fuse_silu",
    "lion",
    "rms_norm",
    "snake",
    "tiny",
]

FAULTS = [
    "duplicate",
    "other_interface",
    "other_toolchain",
    "throws",
    "throws_a_number",
    "undefined_symbol",
]

test_suite(
    name = "example_tests",
    tests = ["@example_plugins//{0}:{0}_test".format(name) for name in EXAMPLES],
)

filegroup(
    name = "examples",
    srcs = ["@example_plugins//{0}:libbenday_{0}.so".format(name) for name in EXAMPLES],
    visibility = ["//:__subpackages__"],
)

[
    benday_plugin(
        name = fault,
        testonly = True,
        srcs = ["faulty_plugin.cc"],
        copts = ["-D" + fault.upper()],
        linkopts = ["-Wl,-z,undefs"],
    )
    for fault in FAULTS
]

benday_pytest(
    name = "examples_test",
    data = [
        "networks.py",
        ":examples",
    ],
)

benday_pytest(
    name = "loading_test",
    data = [
        "networks.py",
        ":examples",
        "//core:libbenday.so",
        "//examples:train",
    ] + [":libbenday_{}.so".format(fault) for fault in FAULTS],
)

benday_pytest(
    name = "manual_test",
    size = "small",
    data = [
        "//api:all_headers",
        "//docs:plugins.md",
    ],
)
