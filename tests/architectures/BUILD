load("//python:defs.bzl", "benday_pytest")

benday_pytest(
    name = "attention_op_test",
    data = [
        "comparison.py",
        "exporters.py",
    ],
)

benday_pytest(
    name = "exports_test",
    data = [
        "comparison.py",
        "exporters.py",
        "networks.py",
    ],
)

benday_pytest(name = "external_data_test")

benday_pytest(
    name = "group_norms_test",
    data = [
        "exporters.py",
        "layouts.py",
    ],
)

benday_pytest(name = "padding_test")

benday_pytest(
    name = "precision_test",
    data = [
        "comparison.py",
        "exporters.py",
        "networks.py",
    ],
)

benday_pytest(
    name = "recurrent_test",
    data = ["exporters.py"],
)

benday_pytest(
    name = "renamed_weights_test",
    data = ["exporters.py"],
)

benday_pytest(
    name = "tokens_and_images_test",
    data = [
        "exporters.py",
        "layouts.py",
    ],
)
