# Reports of time and memory: their figures, their files and the commands.

load("//python:defs.bzl", "benday_pytest")

exports_files(["browser.py"])

benday_pytest(
    name = "report_test",
    srcs = [
        "command_test.py",
        "files_test.py",
        "measured_test.py",
    ],
    data = ["subjects.py"],
)

benday_pytest(
    name = "page_test",
    data = [
        "browser.py",
        "subjects.py",
        "//:browser_environment",
    ],
)
