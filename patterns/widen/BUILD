load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "widen",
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
