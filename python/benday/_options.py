"""A trainer's options once they are checked, as the extension reads them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from benday import _checks, _native
from benday._checks import Error
from benday._lora import LoRA
from benday.loss import Builder, LossFunction, OutputGradients, StockLoss
from benday.optim import Optimizer

NativeLoss = str | StockLoss | dict[str, str] | Callable[[_native.Builder, list[str]], str]


@dataclass(frozen=True, kw_only=True)
class TrainerOptions:
    loss: NativeLoss
    optimizer: Optimizer
    device: str
    precision: str
    output: str
    num_classes: int | None
    kept_classes: list[int | None]
    train: list[str] | None
    freeze: list[str]
    clip_norm: float | None
    clip_tensor_norm: float | None
    clip_value: float | None
    seed: int
    threads: int
    accumulate: int
    replicas: int
    memory_budget: int | None
    shard_optimizer: bool
    keep_halves: bool
    lora: LoRA | None
    pooling: str | None


def native_loss(loss: str | StockLoss | OutputGradients | LossFunction) -> NativeLoss:
    if isinstance(loss, OutputGradients):
        return dict(loss.inputs)
    if isinstance(loss, StockLoss):
        return loss
    if isinstance(loss, str):
        return _checks.text("loss", loss)
    if not callable(loss) or _checks.is_pytorch(loss):
        wanted = "a name such as 'cross_entropy', or a function (builder, outputs) of ONNX ops"
        _checks.refuse("loss", wanted, loss)
    if getattr(loss, "__module__", None) == StockLoss.__module__:
        raise Error(f"call the stock loss to get one, as in loss=benday.loss.{loss.__name__}()")
    return lambda builder, outputs: _checks.text(
        "the result of a loss function", loss(Builder(builder), outputs)
    )


def bound(name: str, value: float | None) -> float | None:
    return None if value is None else _checks.number(name, value)


def count(name: str, value: int | None, *least: int) -> int | None:
    return None if value is None else _checks.integer(name, value, *least)


def kept_classes(classes: Iterable[int | None] | None) -> list[int | None]:
    if classes is None:
        return []
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        _checks.refuse("kept_classes", "a list with a number or None for each class", classes)
    return [None if old is None else _checks.integer("kept_classes", old) for old in classes]
