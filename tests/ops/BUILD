load("//python:defs.bzl", "benday_pytest")

SUPPORT = glob(
    ["**/*.py"],
    exclude = ["*_test.py"],
)

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = SUPPORT,
    )
    for test in glob(
        ["*_test.py"],
        exclude = ["table_test.py"],
    )
]

benday_pytest(
    name = "table_test",
    data = SUPPORT + ["//docs:ops.md"],
)
