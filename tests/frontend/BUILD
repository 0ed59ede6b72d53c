# Trainer, Runner and the command, end to end. Importing PyTorch is slow, so
# all that compares with it is in one target.

load("//bazel:defs.bzl", "benday_plugin")
load("//python:defs.bzl", "benday_pytest")

benday_pytest(
    name = "python_test",
    srcs = [
        "bad_input_test.py",
        "checkpoint_test.py",
        "classifier_test.py",
        "fit_test.py",
        "runner_test.py",
        "trainer_test.py",
    ],
    data = [
        "models.py",
        "version_1.safetensors",
    ],
)

benday_pytest(
    name = "pytorch_test",
    srcs = [
        "losses_test.py",
        "optimizers_test.py",
    ],
    data = ["models.py"],
)

benday_pytest(
    name = "cli_test",
    srcs = [
        "array_files_test.py",
        "cli_arrays_test.py",
        "cli_text_test.py",
        "text_files_test.py",
    ],
    data = [
        "command.py",
        "models.py",
        ":libbenday_twice.so",
    ],
)

benday_plugin(
    name = "twice",
    testonly = True,
    srcs = ["twice_plugin.cc"],
    deps = ["//ops:vocabulary"],
)
