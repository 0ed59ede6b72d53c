load("//python:defs.bzl", "benday_pytest")

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = ["files.py"],
    )
    for test in glob(["*_test.py"])
]
