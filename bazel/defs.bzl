"""The rules that Benday's C++ targets are written with."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_WARNINGS = [
    "-Wall",
    "-Wextra",
    "-Werror",
    "-Wno-dangling-else",  # Abseil's status macros are an if and an else.
    "-Wno-maybe-uninitialized",  # False alarms inside std::variant and std::optional.
    "-Wno-missing-field-initializers",
    "-Wno-sign-compare",
]

# Code that handles graphs gains little from more, and builds much faster.
_DEFAULT_COPTS = _WARNINGS + ["-O1"]

# For `copts` of code that touches every element of a tensor.
KERNEL_COPTS = ["-O3", "-fno-math-errno"]

def benday_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _DEFAULT_COPTS + copts, **kwargs)

def benday_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _DEFAULT_COPTS + copts, **kwargs)

def benday_test(name, srcs = None, deps = [], copts = [], size = "small", **kwargs):
    """A googletest program, from NAME.cc unless `srcs` is given."""
    cc_test(
        name = name,
        srcs = srcs or [name + ".cc"],
        copts = _WARNINGS + ["-O0", "-U_FORTIFY_SOURCE"] + copts,
        size = size,
        deps = deps + [Label("//core/testing:main")],
        **kwargs
    )

def benday_plugin(name, srcs = None, deps = [], copts = [], visibility = None, **kwargs):
    """A shared library that one BENDAY_PLUGIN in `srcs` makes a plugin.

    The file is libbenday_NAME.so, which LoadPlugin() opens. A program that has
    NAME in its `deps` gets it from LoadLinkedPlugins() instead.

    Args:
      name: Unique among the plugins of a program.
      srcs: Sources and private headers; by default the package's, tests apart.
      deps: Libraries besides the core.
      copts: Further compiler options.
      visibility: Who may depend on the plugin.
      **kwargs: Given to both targets, such as `testonly`.
    """
    file = "libbenday_{}.so".format(name)
    benday_binary(
        name = file,
        srcs = srcs or native.glob(["*.cc", "*.h"], exclude = ["*_test.cc"]),
        copts = ["-fvisibility=hidden"] + copts,
        linkopts = ["-Wl,-soname," + file, "-Wl,--no-undefined"],
        linkshared = True,
        visibility = visibility,
        deps = deps + [Label("//core")],
        **kwargs
    )
    cc_library(name = name, srcs = [file], visibility = visibility, **kwargs)
