load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "adam",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//visibility:public"],
    deps = ["//optimizers:common"],
)
