load("//tools/rules:defs.bzl", "benday_library")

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
        "//ops/bert_custom",
        "//ops/graphcore",
        "//ops/losses",
        "//ops/microsoft",
        "//ops/onnx",
        "//ops/onnx_ml",
        "//ops/strings",
        "//optimizers",
        "//patterns",
    ],
)

# All that a plugin may include, whether it is built in or not.
filegroup(
    name = "public_headers",
    srcs = [
        "//backends/host:host_backend_headers",
        "//backends/host:kernel_support_headers",
        "//backends/host:report_headers",
        "//backends/host:residence_headers",
        "//core:api_headers",
        "//ops:backpropagate_headers",
        "//ops:vocabulary_headers",
        "//ops/composites:vocabulary_headers",
        "//ops/convolution:window_headers",
        "//ops/graphcore:vocabulary_headers",
        "//ops/losses:vocabulary_headers",
        "//ops/onnx:formulas_headers",
        "//ops/ordering:vocabulary_headers",
        "//ops/quantized:vocabulary_headers",
        "//optimizers:common_headers",
        "//optimizers:vocabulary_headers",
        "//patterns:cut_headers",
        "//patterns:matchers_headers",
        "//patterns:relative_terms_headers",
        "//patterns:step_headers",
        "//patterns/padding:vocabulary_headers",
        "//patterns/precision:options_headers",
        "//patterns/replicate:vocabulary_headers",
        "//patterns/serialize_matmul:vocabulary_headers",
        "//patterns/strategy:options_headers",
    ],
)

# benday_test adds this in another repository. It has the fewest plugins that can
# compile a graph, differentiate it, update its weights and run it.
benday_library(
    name = "testing",
    testonly = True,
    hdrs = ["//core/testing:public_headers"],
    implementation_deps = [
        "//backends/reference",
        "//core/testing:main",
        "//core/testing:op_check",
        "//ops:ir_ops",
        "//patterns/autodiff",
        "//patterns/lower",
        "//patterns/memory",
        "//patterns/simplify",
        "//patterns/update",
    ],
    deps = ["//ops:vocabulary"],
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
