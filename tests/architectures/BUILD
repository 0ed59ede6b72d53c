load("//python:defs.bzl", "benday_pytest")

benday_pytest(
    name = "exports_test",
    data = [
        "comparison.py",
        "exporters.py",
        "networks.py",
    ],
)

benday_pytest(name = "external_data_test")
