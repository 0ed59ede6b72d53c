"""Sets up a workspace that builds Benday, or plugins for it. Nothing is downloaded."""

load("@bazel_tools//tools/build_defs/repo:utils.bzl", "maybe")
load("//third_party:repositories.bzl", "build_environment", "stand_in")

# For each repository that Bazel would download: the file that it loads from
# there, and what takes its place.
_STAND_INS = {
    "bazel_skylib": ("bzl_library.bzl", Label("//third_party:unused_rules.bzl")),
    "rules_cc": ("cc/defs.bzl", Label("//third_party:rules_cc.bzl")),
    "rules_python": ("python/defs.bzl", Label("//third_party:unused_rules.bzl")),
}

# buildifier: disable=unnamed-macro
def benday_workspace():
    """Call it in WORKSPACE, after any of those three that you declare yourself."""
    for name, (path, src) in _STAND_INS.items():
        maybe(stand_in, name = name, path = path, src = src)
    build_environment(name = "build_environment")
