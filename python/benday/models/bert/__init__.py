"""BERT, as Hugging Face, Graphcore and NEZHA have it: whole models, and their blocks.

model = bert.build(bert.Config.hugging_face(num_hidden_layers=4), "classification")
trainer = benday.Trainer(model, loss="cross_entropy", optimizer=benday.optim.AdamW())
"""

from benday.models.bert._blocks import Blocks
from benday.models.bert._checkpoint import Pretrained, load, save
from benday.models.bert._config import Config
from benday.models.bert._model import Model, build
from benday.models.bert._modes import Layout

__all__ = ["Blocks", "Config", "Layout", "Model", "Pretrained", "build", "load", "save"]
