"""Benday trains ONNX models.

trainer = benday.Trainer("model.onnx", loss="cross_entropy", optimizer=benday.optim.AdamW())
trainer.fit({"x": x, "labels": labels}, batch_size=32, epochs=3)
trainer.export("tuned.onnx")
"""

import importlib
from types import ModuleType

from benday import loss, ops, optim
from benday._checks import Error
from benday._jobs import evaluate, train
from benday._loading import load_plugin
from benday._lora import LoRA
from benday._report import Report
from benday._runner import Plan, Runner
from benday._trainer import Trainer
from benday.ops import op

__version__ = "0.1.0"

__all__ = [
    "Error",
    "LoRA",
    "Plan",
    "Report",
    "Runner",
    "Trainer",
    "evaluate",
    "load_plugin",
    "loss",
    "models",
    "op",
    "ops",
    "optim",
    "train",
]


def __getattr__(name: str) -> ModuleType:
    # The model libraries are built on this package, so it cannot import them as it loads.
    if name == "models":
        return importlib.import_module("benday.models")
    raise AttributeError(f"module 'benday' has no attribute {name!r}")
