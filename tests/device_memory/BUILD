# A backend whose memory the host cannot address, to hold sessions to that.

load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_plugin", "benday_test")

benday_plugin(
    name = "far",
    testonly = True,
    srcs = ["far_plugin.cc"],
    deps = ["//backends/host:host_backend"],
)

benday_test(
    name = "conformance_test",
    deps = [
        ":far",
        "//backends/conformance",
        "//backends/reference",
        "//ops:ir_ops",
        "//patterns",
    ],
)

benday_pytest(
    name = "trainer_test",
    data = [":libbenday_far.so"],
)
