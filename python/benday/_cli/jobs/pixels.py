"""Opens image files, and makes a model's input of them."""

import json
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from benday._arrays import Array
from benday._checks import Error
from benday._cli.models import ModelFile, Value
from benday._cli.output import note
from benday._cli.preprocessing import (
    PREPROCESSOR_KEY,
    Preprocessor,
    checkpoint_preprocessor,
    parse_preprocessor,
    usual_preprocessor,
)

_USUAL_SIZE = 224
_LEAST_ZOOM = 0.9  # Of the edges of the part that augmentation keeps.
# Not all of Pillow's: it would hand some to other programs.
_FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF"]


def open_image(path: Path, edge: int | None = None) -> Image.Image:
    """Upright, in RGB, and on white where it is transparent. It may shrink down to `edge`."""
    try:
        with warnings.catch_warnings(action="ignore"), _open(path) as file:
            if edge:
                file.draft(None, (edge, edge))
            image = ImageOps.exif_transpose(file) or file
            if image.mode.startswith("I"):  # Pillow would clip sixteen bits, and not scale them.
                image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype("u1"))
            if not image.has_transparency_data:
                return image.convert("RGB")
            white = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    except Exception as error:  # Each decoder has classes of its own.
        raise _unreadable(path, error) from None


def check_image(path: Path) -> None:
    """Decodes it only where nothing quicker shows that it is whole."""
    try:
        with _open(path) as file:
            if file.format == "PNG":
                file.verify()
                return
            if file.format == "JPEG" and file.fp is not None:
                file.fp.seek(-2, 2)
                if file.fp.read() == b"\xff\xd9":
                    return
            file.load()
    except Exception as error:
        raise _unreadable(path, error) from None


def _open(path: Path) -> ImageFile.ImageFile:
    Image.init()
    return Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN])


def _unreadable(path: Path, error: Exception) -> Error:
    cause = getattr(error, "strerror", None) or error
    if isinstance(error, UnidentifiedImageError):
        cause = "it is damaged, or is not JPEG, PNG, WebP, GIF, BMP or TIFF"
    return Error(f"cannot read the image '{path}': {cause}")


class Pixels:
    def __init__(self, model: ModelFile, declared: Value) -> None:
        self.name, self._dtype = declared.name, declared.dtype
        self._channels_last = declared.fixed_size(1) not in (1, 3) and declared.fixed_size(3) in (
            1,
            3,
        )
        axes = (3, 1, 2) if self._channels_last else (1, 2, 3)
        channels, height, width = map(declared.fixed_size, axes)
        self._channels = channels or 3
        self.preprocessor = _stated(model) or usual_preprocessor(
            (height or _USUAL_SIZE, width or _USUAL_SIZE), self._channels
        )
        size = self.preprocessor.size
        if (height or size[0], width or size[1]) != size:
            raise Error(
                f"'{model.name}' takes images of {height} by {width}, and its preprocessor "
                f"gives {size[0]} by {size[1]}"
            )
        if {len(self.preprocessor.means), len(self.preprocessor.deviations)} - {1, self._channels}:
            raise Error(f"the preprocessor of '{model.name}' is not for {self._channels} channels")
        if not _stated(model):
            scaled = "" if "int" in self._dtype else f", with the means {self.preprocessor.means}"
            note(
                f"the model has no preprocessor_config.json: "
                f"images become {size[0]} by {size[1]}{scaled}"
            )

    def metadata(self) -> dict[str, str]:
        return {PREPROCESSOR_KEY: json.dumps(self.preprocessor.config)}

    def read(self, path: Path, jitter: Array | None = None) -> Array:
        """`jitter` has three numbers from 0 to 1, for the size and the place of a part to keep."""
        steps = self.preprocessor
        image = open_image(path, None if jitter is None else 3 * max(steps.size))
        left, top, width, height = _kept_part(steps, image.width, image.height)
        if jitter is not None:
            loss = (1 - _LEAST_ZOOM) * jitter[0]
            left, top = left + loss * width * jitter[1], top + loss * height * jitter[2]
            width, height = (1 - loss) * width, (1 - loss) * height
        box = (left, top, min(left + width, image.width), min(top + height, image.height))
        image = image.resize(steps.size[::-1], steps.filter, box)
        array = np.atleast_3d(np.asarray(image.convert("L") if self._channels == 1 else image))
        if "int" not in self._dtype:
            means, deviations = (
                np.array(each, np.float32) for each in (steps.means, steps.deviations)
            )
            array = (array * np.float32(steps.scale) - means) / deviations
        array = array[..., ::-1] if steps.reverses_channels else array
        return array if self._channels_last else array.transpose(2, 0, 1)


def _stated(model: ModelFile) -> Preprocessor | None:
    if isinstance(stored := model.stored(PREPROCESSOR_KEY), dict):
        return parse_preprocessor(stored)
    return checkpoint_preprocessor(
        model.settings("preprocessor_config.json"), model.settings("config.json")
    )


def _kept_part(steps: Preprocessor, width: int, height: int) -> tuple[float, float, float, float]:
    """Where the crop of the resized image lies in the original. A sliver is never made whole."""
    resized = steps.resize or (height, width)
    if isinstance(resized, int):
        shorter = min(height, width)
        resized = (resized * height // shorter, resized * width // shorter)
    rows, columns = min(steps.size[0], resized[0]), min(steps.size[1], resized[1])
    down, across = height / resized[0], width / resized[1]
    top, left = (resized[0] - rows) // 2, (resized[1] - columns) // 2
    return left * across, top * down, columns * across, rows * down
