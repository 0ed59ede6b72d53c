"""The rules that Benday's C++ targets, and plugins from outside, are written with."""

load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library", "cc_test")

_SILENCED = [
    "-Wno-dangling-else",  # Abseil's status macros are an if and an else.
    "-Wno-maybe-uninitialized",  # False alarms inside std::variant and std::optional.
    "-Wno-missing-field-initializers",
    "-Wno-sign-compare",
]

# For `copts` of code that touches every element of a tensor.
KERNEL_COPTS = ["-O3", "-fno-math-errno"]

def _is_outside():
    """Whether the package is another repository's."""
    return native.repo_name() != Label("//core").repo_name

def _warnings():
    return ["-Wall", "-Wextra"] + ([] if _is_outside() else ["-Werror"]) + _SILENCED

def _copts(extra):
    # Code that handles graphs gains little from more, and builds much faster.
    return _warnings() + ["-O1"] + extra

def _adding(deps, name):
    """`deps` with a target of Benday's, which the caller may have listed too."""
    label = Label(name)
    return [dep for dep in deps if native.package_relative_label(dep) != label] + [label]

def benday_library(name, copts = [], **kwargs):
    cc_library(name = name, copts = _copts(copts), **kwargs)

def benday_public_library(name, hdrs, copts = [], **kwargs):
    """A part of the interface of plugins, which //:public_headers must list.

    Args:
      name: Of the library. NAME_headers is a filegroup of `hdrs`.
      hdrs: They may include no headers but public ones.
      copts: Further compiler options.
      **kwargs: As for cc_library.
    """
    benday_library(
        name = name,
        hdrs = hdrs,
        copts = ["-fvisibility=hidden"] + copts,
        visibility = ["//visibility:public"],
        **kwargs
    )
    native.filegroup(name = name + "_headers", srcs = hdrs, visibility = ["//:__pkg__"])

def benday_binary(name, copts = [], **kwargs):
    cc_binary(name = name, copts = _copts(copts), **kwargs)

def benday_test(name, srcs = None, deps = [], copts = [], size = "small", **kwargs):
    """A googletest program, from NAME.cc unless `srcs` is given."""
    cc_test(
        name = name,
        srcs = srcs or [name + ".cc"],
        copts = _warnings() + ["-O0", "-U_FORTIFY_SOURCE"] + copts,
        size = size,
        deps = _adding(deps, "//:testing" if _is_outside() else "//core/testing:main"),
        **kwargs
    )

# Benday's wheel gives its libstdc++ a private name, and the system's may be too
# old. So a plugin that the wheel does not carry takes along what it uses.
def _runtime_linkopts():
    folder = native.package_name().split("/")[0]
    if not _is_outside() and folder in ["backends", "frontend", "ops", "optimizers", "patterns"]:
        return []
    return ["-l:libstdc++.a", "-Wl,--exclude-libs,libstdc++.a"]

def benday_plugin(name, srcs = None, deps = [], copts = [], linkopts = [], visibility = None, **kwargs):
    """A shared library that one BENDAY_PLUGIN in `srcs` makes a plugin.

    The file is libbenday_NAME.so, which LoadPlugin() opens. A program that has
    NAME in its `deps` gets it from LoadLinkedPlugins() instead.

    Args:
      name: Unique among the plugins of a program.
      srcs: Sources and private headers; by default the package's, tests apart.
      deps: Libraries besides //core:api and //ops:vocabulary.
      copts: Further compiler options.
      linkopts: Further linker options.
      visibility: Who may depend on the plugin.
      **kwargs: Given to both targets, such as `testonly`.
    """
    file = "libbenday_{}.so".format(name)
    benday_binary(
        name = file,
        srcs = srcs or native.glob(["**/*.cc", "**/*.h"], exclude = ["**/*_test.cc"]),
        copts = ["-fvisibility=hidden"] + copts,
        linkopts = ["-Wl,-soname," + file, "-Wl,--no-undefined"] + linkopts + _runtime_linkopts(),
        linkshared = True,
        visibility = visibility,
        deps = _adding(deps, "//ops:vocabulary"),
        **kwargs
    )
    cc_library(name = name, srcs = [file], visibility = visibility, **kwargs)
