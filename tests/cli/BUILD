# The command, end to end.

load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_plugin")

exports_files(["command.py"])

benday_pytest(
    name = "cli_test",
    srcs = glob(["*_test.py"]),
    data = [
        "command.py",
        "conftest.py",
        "text_models.py",
        ":libbenday_twice.so",
        "//tests/frontend:models.py",
    ],
)

benday_plugin(
    name = "twice",
    testonly = True,
    srcs = ["twice_plugin.cc"],
)
