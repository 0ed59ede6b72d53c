# LoRA and language models, against transformers, PEFT and ONNX Runtime.

load("//python:defs.bzl", "benday_pytest")

[
    benday_pytest(
        name = test.removesuffix(".py"),
        data = [
            "decoders.py",
            "//tests/cli:command.py",
        ],
    )
    for test in glob(["*_test.py"])
]
