load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "lower",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//visibility:public"],
)
