# Trainer and Runner, end to end. Importing PyTorch is slow, so
# all that compares with it is in one target.

load("//python:defs.bzl", "benday_pytest")

exports_files(["models.py"])

benday_pytest(
    name = "python_test",
    srcs = [
        "bad_input_test.py",
        "callbacks_test.py",
        "checkpoint_test.py",
        "classifier_test.py",
        "fit_test.py",
        "layers_test.py",
        "runner_test.py",
        "shared_inputs_test.py",
        "trainer_test.py",
        "weights_test.py",
    ],
    data = [
        "earlier_weights.safetensors",
        "function_default.safetensors",
        "further_layer.safetensors",
        "models.py",
        "version_1.safetensors",
    ],
)

benday_pytest(
    name = "pytorch_test",
    srcs = [
        "activations_test.py",
        "frozen_test.py",
        "loaders_test.py",
        "losses_test.py",
        "optimizers_test.py",
        "weighted_losses_test.py",
    ],
    data = ["models.py"],
)
