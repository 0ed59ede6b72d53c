# Each test file is a target.

load("//python:defs.bzl", "benday_pytest")

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = glob(
            ["*.py"],
            allow_empty = True,
            exclude = ["*_test.py"],
        ),
    )
    for test in glob(["*_test.py"])
]
