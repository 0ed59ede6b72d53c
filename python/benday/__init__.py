"""Benday trains ONNX models.

trainer = benday.Trainer("model.onnx", loss="cross_entropy", optimizer=benday.optim.AdamW())
trainer.fit({"x": x, "labels": labels}, batch_size=32, epochs=3)
trainer.export("tuned.onnx")
"""

from benday import loss, models, optim
from benday._checks import Error
from benday._loading import load_plugin
from benday._report import Report
from benday._runner import Plan, Runner
from benday._trainer import Trainer

__version__ = "0.1.0"

__all__ = ["Error", "Plan", "Report", "Runner", "Trainer", "load_plugin", "loss", "models", "optim"]
