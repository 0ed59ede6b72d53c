load("//python:defs.bzl", "benday_pytest")

benday_pytest(
    name = "strategies_test",
    srcs = [
        "accumulation_test.py",
        "budget_test.py",
    ],
    data = ["networks.py"],
)
