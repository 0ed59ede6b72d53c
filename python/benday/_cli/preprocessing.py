"""What a model's preprocessor_config.json asks to be done to an image."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benday._checks import Error

PREPROCESSOR_KEY = "benday.preprocessor"

Size = tuple[int, int]  # Height and width.

_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3}  # As Pillow numbers them.
# Where older files give one number for the size, these mean the shorter edge, and others a square.
_BY_SHORTER_EDGE = ("Bit", "CLIP", "ConvNext", "Levit", "MobileNet", "MobileViT", "PoolFormer")
_UNSUPPORTED = ["do_pad", "rescale_offset", "include_top", "do_thumbnail", "keep_aspect_ratio"]
_WARPS_FROM = 384  # From this size on, ConvNeXt's processor does not crop.
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}


@dataclass(frozen=True)
class Preprocessor:
    config: dict[str, Any]  # In Hugging Face's form.
    resize: Size | int | None  # One number is for the shorter edge.
    size: Size  # Of the middle that is then kept.
    filter: int
    scale: float
    means: list[float]
    deviations: list[float]
    reverses_channels: bool


def parse_preprocessor(config: dict[str, Any]) -> Preprocessor:
    if asked := [key for key in _UNSUPPORTED if config.get(key)]:
        raise Error(f"the model's preprocessor asks for {asked[0]}, which is not supported")
    try:
        resize, size = _sizes(config)
        normalises = config.get("do_normalize", "image_mean" in config)
        return Preprocessor(
            config,
            resize,
            size,
            int(config.get("resample", _FILTERS["bilinear"])),
            float(config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1),
            _numbers(config["image_mean"] if normalises else 0),
            _numbers(config["image_std"] if normalises else 1),
            bool(config.get("do_flip_channel_order", config.get("do_flip_channels"))),
        )
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise Error(
            f"the model's preprocessor lacks a setting, or has a wrong one: {error}"
        ) from None


def checkpoint_preprocessor(own: dict[str, Any], config: dict[str, Any]) -> Preprocessor | None:
    """From those two files beside a model, the second for timm's. None unless it reads images."""
    if "size" in own or "crop_size" in own:
        return parse_preprocessor(own)
    timm = config.get("pretrained_cfg")
    if not isinstance(timm, dict) or not {"input_size", "mean", "std"} <= timm.keys():
        return None
    height, width = timm["input_size"][1:]
    return parse_preprocessor(
        _cropping(int(min(height, width) / timm.get("crop_pct", 0.875)), (height, width))
        | {"resample": _FILTERS.get(timm.get("interpolation", ""), _FILTERS["bilinear"])}
        | {"image_mean": timm["mean"], "image_std": timm["std"]}
    )


def usual_preprocessor(size: Size, channels: int) -> Preprocessor:
    """ImageNet's statistics, on the whole image."""
    statistics = _IMAGENET if channels == 3 else {"image_mean": [0.5], "image_std": [0.5]}
    whole = {"height": size[0], "width": size[1]}
    kind = {"image_processor_type": "ViTImageProcessor", "do_normalize": True}
    return parse_preprocessor(kind | {"size": whole} | statistics)


def _cropping(edge: int, size: Size) -> dict[str, Any]:
    return {
        "image_processor_type": "BitImageProcessor",
        "size": {"shortest_edge": edge},
        "do_center_crop": True,
        "crop_size": {"height": size[0], "width": size[1]},
        "do_normalize": True,
    }


def _numbers(value: Any) -> list[float]:
    return [float(number) for number in (value if isinstance(value, list) else [value])]


def _pair(value: Any) -> Size:
    if isinstance(value, Mapping):
        value = [value["height"], value["width"]]
    height, width = value if isinstance(value, list) else (value, value)
    return int(height), int(width)


def _sizes(config: dict[str, Any]) -> tuple[Size | int | None, Size]:
    kind = str(config.get("image_processor_type") or config.get("feature_extractor_type"))
    crops = config.get("do_center_crop", True) and config.get("crop_size")
    crop = _pair(crops) if crops else None
    if not config.get("do_resize", True):
        return None, crop or _pair(config["size"])
    size = config["size"]
    if isinstance(size, int) and kind.startswith(_BY_SHORTER_EDGE):
        size = {"shortest_edge": size}
    if not isinstance(size, Mapping) or not size.get("shortest_edge"):
        return _pair(size), crop or _pair(size)
    edge = int(size["shortest_edge"])
    square = (edge, edge)
    if kind.startswith("ConvNext") and edge >= _WARPS_FROM:
        return square, square
    usual_share = 224 / 256 if kind.startswith(("ConvNext", "Levit")) else 1
    return int(edge / (config.get("crop_pct") or usual_share)), crop or square
