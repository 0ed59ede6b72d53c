load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "accumulate",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["*_test.cc"],
    ),
    visibility = ["//visibility:public"],
    deps = ["//ops:vocabulary"],
)
