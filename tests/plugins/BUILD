# Plugins from outside, in Python and the command. They are those of
# examples/plugins, whose own tests run from here too.

load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_plugin")
load("//tools/rules:plugin_sources.bzl", "plugin_sources")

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
        "//:public_headers",
        "//backends/conformance:conformance.h",
        "//core/testing:public_headers",
        "//docs:plugins.md",
    ],
)

plugin_sources(
    name = "built_in_sources",
    plugins = [
        "//:plugins",
        "//backends/mpi",
    ],
)

benday_pytest(
    name = "interface_test",
    size = "small",
    data = [
        ":built_in_sources",
        "//:public_headers",
    ],
    env = {
        "PLUGIN_SOURCES": "$(rootpaths :built_in_sources)",
        "PUBLIC_HEADERS": "$(rootpaths //:public_headers)",
    },
)

benday_pytest(
    name = "passes_test",
    size = "small",
    data = ["//docs:architecture.md"],
)

benday_plugin(
    name = "traits",
    testonly = True,
    srcs = ["traits_plugin.cc"],
)

benday_pytest(
    name = "traits_test",
    data = [
        "networks.py",
        ":libbenday_traits.so",
    ],
)

benday_pytest(
    name = "python_ops_test",
    data = ["networks.py"],
)
