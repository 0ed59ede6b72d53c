load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "simplify",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//visibility:public"],
    deps = [
        "//ops:vocabulary",
        "//patterns:matchers",
    ],
)
