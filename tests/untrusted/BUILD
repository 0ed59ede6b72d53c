load("//python:defs.bzl", "benday_pytest")

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = ["capped.py"],
    )
    for test in glob(["*_test.py"])
]
