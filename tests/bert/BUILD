# The BERT library. Each test file is a target.

load("//python:defs.bzl", "benday_pytest")

SUPPORT = glob(
    ["*.py"],
    exclude = ["*_test.py"],
)

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = SUPPORT,
    )
    for test in glob(["*_test.py"])
]
