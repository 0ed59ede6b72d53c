load("//bazel:defs.bzl", "benday_library")

package(default_visibility = ["//visibility:public"])

exports_files([
    "pyproject.toml",
    "tools/environment",
])

# Every built-in plugin, for LoadLinkedPlugins() to find.
benday_library(
    name = "plugins",
    deps = [
        "//backends/cpu",
        "//backends/ipu_sim",
        "//backends/reference",
        "//ops:ir_ops",
        "//ops/bert_attention",
        "//ops/graphcore",
        "//ops/losses",
        "//ops/onnx",
        "//ops/onnx_ml",
        "//optimizers",
        "//patterns",
    ],
)

filegroup(
    name = "environment",
    srcs = [
        "tools/environment",
        "tools/environments/mpi.yml",
        "tools/environments/test.yml",
    ],
)

filegroup(
    name = "browser_environment",
    srcs = [
        "tools/environment",
        "tools/environments/browser.yml",
    ],
)

# Trains a model on scikit-learn's digits, and writes digits.onnx.
sh_binary(
    name = "demo",
    srcs = ["//examples:demo.sh"],
    data = [
        "//examples:digits.py",
        "//python",
    ],
)
