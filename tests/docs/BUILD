# The manual. These tests read the checkout itself, so that they see each new
# page and every file that a link leads to. "external" keeps their results from
# being cached.

load("//python:defs.bzl", "benday_pytest")

benday_pytest(
    name = "pages_test",
    size = "small",
    data = ["pages.py"],
    tags = ["external"],
)

benday_pytest(
    name = "samples_test",
    data = [
        "pages.py",
        "workspace.py",
    ],
    tags = ["external"],
)
