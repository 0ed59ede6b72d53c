# The jobs of the command, against scikit-learn, ONNX Runtime, PyTorch and formulas.

load("//python:defs.bzl", "benday_pytest")

SUPPORT = [
    "conftest.py",
    "subjects.py",
    "//tests/cli:command.py",
    "//tests/frontend:models.py",
]

benday_pytest(
    name = "jobs_test",
    srcs = glob(
        ["*_test.py"],
        exclude = [
            "hub_models_test.py",
            "page_test.py",
        ],
    ),
    data = SUPPORT,
)

benday_pytest(
    name = "hub_models_test",
    data = SUPPORT,
)

benday_pytest(
    name = "page_test",
    data = SUPPORT + [
        "//:browser_environment",
        "//tests/profile:browser.py",
    ],
)
