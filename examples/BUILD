load("//python:defs.bzl", "benday_pytest")
load("//tools/rules:defs.bzl", "benday_binary")

exports_files([
    "demo.sh",
    "digits.py",
])

benday_binary(
    name = "train",
    srcs = ["train.cc"],
    visibility = ["//tests/plugins:__pkg__"],
    deps = [
        "//:plugins",
        "//core",
        "//frontend",
    ],
)

benday_pytest(
    name = "examples_test",
    data = [
        "digits.py",
        ":train",
        "//:demo",
    ],
)

benday_pytest(
    name = "bert_test",
    data = [
        "bert_fine_tuning.py",
        "bert_pretraining.py",
    ],
)

benday_pytest(
    name = "popart_bert_test",
    data = [
        "popart_bert.py",
        "popart_bert_model.py",
    ],
)
