load("//bazel:defs.bzl", "benday_plugin")

benday_plugin(
    name = "schedules",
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
