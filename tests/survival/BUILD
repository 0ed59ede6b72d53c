# Runs survive kills, full disks, bad numbers and threads. Each file is a target.

load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_test")

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = ["support.py"],
    )
    for test in glob(["*_test.py"])
]

benday_test(name = "external_data_test")
