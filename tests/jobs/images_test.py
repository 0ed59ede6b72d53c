"""Folders and tables of images."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from subjects import write_convolution, write_csv, write_images
from tests.cli.command import refusal, report, succeed

from benday._cli.jobs.pixels import open_image

FLAGS = ["--epochs=15", "--lr=0.05"]


def test_a_folder_and_a_table_train_alike():
    model, folder = write_convolution(), write_images()
    Path("photos/.DS_Store").touch()
    Path("photos/red/notes.txt").touch()
    result = report("train", model, folder, *FLAGS, "--out=tuned")
    assert (result["rows"], result["classes"]) == (18, ["blue", "green", "red"])
    assert report("evaluate", "tuned", folder)["accuracy"] == 1
    assert json.loads(Path("tuned/preprocessor_config.json").read_text())["size"] == {
        "height": 8,
        "width": 8,
    }
    lines = succeed("run", "tuned", "photos/red/1.png", "photos/blue/0.JPG").out.splitlines()
    assert [line.split("\t")[::2] for line in lines] == [
        ["red", "photos/red/1.png"],
        ["blue", "photos/blue/0.JPG"],
    ]
    assert report("run", "tuned", folder)["accuracy"] == 1

    rows = [
        (f"{p.parent.name}\\{p.name}", p.parent.name) for p in sorted(Path(folder).glob("*/[0-9]*"))
    ]
    table = write_csv("photos/list.csv", ["file_name", "label"], rows)
    assert report("train", model, table, *FLAGS, "--out=b.onnx")["epochs"] == result["epochs"]
    assert (
        report("train", model, table, *FLAGS, "--no-augment", "--out=c.onnx")["epochs"]
        != result["epochs"]
    )


def test_files_are_upright_and_opaque():
    grey = np.arange(0, 240, 10, np.uint8).reshape(4, 6)
    wanted = np.stack([grey] * 3, axis=2)
    turned = Image.Exif()
    turned[274] = 6  # To be turned clockwise.
    Image.fromarray(np.rot90(wanted)).save("turned.png", exif=turned)
    Image.fromarray(grey).save("grey.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    Image.fromarray(np.dstack([0 * wanted, 255 - grey])).save("ink.png")
    for name in ["turned.png", "grey.png", "deep.png", "ink.png"]:
        np.testing.assert_array_equal(open_image(Path(name)), wanted, name)


@pytest.mark.parametrize("name", ["green/1.png", "green/2.JPG"])
@pytest.mark.parametrize("kept", [0, 0.9])
def test_a_damaged_image_is_named_before_training(name, kept):
    path = Path(write_images(), name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert f"cannot read the image '{path}'" in refusal(
        "train", write_convolution(), "photos", "--out=a.onnx"
    )
    table = write_csv("list.csv", ["path", "label"], [("photos/red/1.png", "a"), (path, "b")])
    assert "line 3 of 'list.csv'" in refusal("train", "vision.onnx", table, "--out=a.onnx")


def test_folders_that_are_no_classes():
    model = write_convolution()
    write_images("all/train"), write_images("all/val")
    assert "parts of the data" in refusal("train", model, "all", "--out=a.onnx")
    assert "has no class" in refusal("train", model, "all/val/red", "--out=a.onnx")
