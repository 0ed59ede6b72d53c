load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "reference",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        "//backends/host:host_backend",
        "//backends/host:kernel_support",
        "//ops:vocabulary",
        "//ops/convolution:window",
        "//ops/ordering:vocabulary",
    ],
)
