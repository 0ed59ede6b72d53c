"""The `benday` command, with a Hugging Face checkpoint as its model."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from checkpoint_files import (
    INPUTS,
    NO_DROPOUT,
    assert_close,
    change_config,
    outputs_of,
    random_model,
    reload,
)
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from benday._cli.main import main

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "was", "rain", "soup", "goal"]
TOPICS = {"soup": "food", "goal": "sport", "rain": "weather"}
TRAIN = ["train", "bert", "--out=tuned.onnx"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def benday(capsys):
    """Gives the result as JSON, or None if the command failed, and what went to stderr."""

    def call(*arguments):
        status = main([*arguments, "--threads=1", "--json"])
        out, err = capsys.readouterr()
        assert "unexpected" not in err
        return None if status else json.loads(out), err

    return call


def write_checkpoint(architecture, **settings):
    model = random_model(architecture, **settings)
    model.save_pretrained("bert")
    tokenizer = Tokenizer(models.WordLevel({w: index for index, w in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save("bert/tokenizer.json")
    return model


def write_texts(words):
    rows = [f"the {word}{' was' * (i % 4)}\t{TOPICS[word]}\n" for i in range(24) for word in words]
    Path("data.tsv").write_text("".join(rows))


def by_onnx_runtime(path):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, INPUTS), strict=True))


@pytest.mark.parametrize("classes", [2, 3])
def test_training_on_text_gives_onnx_and_a_checkpoint(benday, classes):
    write_checkpoint("BertForPreTraining")
    words = list(TOPICS)[:classes]
    write_texts(words)
    result, notes = benday(*TRAIN, "data.tsv", "--epochs=40", "--save-pretrained=tuned")
    assert result, notes
    assert "need training: classifier.weight" in notes
    assert "not used: cls.predictions.bias" in notes
    for model in ["tuned.onnx", "tuned"]:
        rows = benday("run", model, *(f"the {word}" for word in words))[0]["predictions"]
        assert [row["label"] for row in rows] == [TOPICS[word] for word in words]
    assert_close(by_onnx_runtime("tuned.onnx"), outputs_of(reload(Path("tuned"))))
    assert reload(Path("tuned")).config.problem_type == "single_label_classification"


@pytest.mark.parametrize(
    ("architecture", "flags", "labels"),
    [
        ("BertForSequenceClassification", [], {"labels": [1, 0, 1]}),
        (
            "BertForQuestionAnswering",
            [],
            {"start_positions": [5, 0, 1], "end_positions": [6, 3, 1]},
        ),
        (
            "BertForPreTraining",
            ["--task=pretraining"],
            {"labels": INPUTS["input_ids"], "next_sentence_label": [0, 1, 1]},
        ),
    ],
)
def test_arrays_train_with_the_loss_of_transformers(benday, architecture, flags, labels):
    source = write_checkpoint(architecture, **NO_DROPOUT)
    np.savez("data.npz", **INPUTS, **labels)
    result, notes = benday(*TRAIN, "data.npz", "--epochs=1", "--save-pretrained=tuned", *flags)
    assert result, notes
    assert result["loss"] == pytest.approx(outputs_of(source, INPUTS | labels)["loss"], rel=1e-4)
    assert_close(by_onnx_runtime("tuned.onnx"), outputs_of(reload(Path("tuned"))))


def test_a_new_classifier_has_the_classes_of_the_arrays(benday):
    write_checkpoint("BertModel")
    np.savez("data.npz", **INPUTS, labels=[0, 4, 2])
    assert benday(*TRAIN, "data.npz", "--epochs=1")[0]
    assert by_onnx_runtime("tuned.onnx")["logits"].shape == (3, 5)


def test_run_has_no_dropout(benday):
    expected = outputs_of(write_checkpoint("BertModel", hidden_dropout_prob=0.5))
    np.savez("data.npz", **INPUTS)
    assert_close(benday("run", "bert", "data.npz")[0]["outputs"], expected)


def test_inspect_and_profile_take_a_checkpoint(benday):
    source = write_checkpoint("BertModel")
    assert benday("inspect", "bert")[0]["parameters"] == source.num_parameters()
    step = ["--loss=cross_entropy", "--shape=input_ids=2,8"]
    assert benday("inspect", "bert", *step)[0]["outputs"][0]["name"] == "logits"
    assert benday("profile", "bert", "--out=report.html", *step)[0]


def test_a_checkpoint_comes_before_an_onnx_file_with_the_wrong_head(benday):
    write_checkpoint("BertForMaskedLM")
    write_texts(list(TOPICS)[:2])
    Path("bert/model.onnx").write_bytes(b"never read")
    assert benday(*TRAIN, "data.tsv", "--epochs=1")[0]
    assert benday("inspect", "bert", "--task=encoder")[0]
    assert not benday("inspect", "bert")[0]


def test_a_hub_id_is_found_by_the_hub_client():
    source = write_checkpoint("BertModel")
    repository, commit = Path("cache/models--someone--tiny"), "0" * 40
    shutil.copytree("bert", repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    command = [sys.executable, "-m", "benday", "inspect", "someone/tiny", "--json"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": "cache"}
    result = subprocess.run(command, env=offline, capture_output=True, text=True)
    assert json.loads(result.stdout)["parameters"] == source.num_parameters()


def test_what_cannot_work_is_refused_before_training(benday):
    write_checkpoint("BertForPreTraining")
    write_texts(TOPICS)
    assert benday(*TRAIN, "data.tsv", "--epochs=1")[0]
    train_onnx = ["train", "tuned.onnx", "data.tsv", "--out=again.onnx"]
    for arguments, message in [
        ([*TRAIN, "data.tsv", "--task=squad"], "scores each token"),
        ([*TRAIN, "data.tsv", "--task=encoder", "--save-pretrained=x"], "no such new layer"),
        ([*TRAIN, "data.tsv", "--save-pretrained=data.tsv"], "cannot make 'data.tsv'"),
        ([*train_onnx, "--save-pretrained=x"], "is for a BERT checkpoint"),
        ([*train_onnx, "--task=squad"], "is for a BERT checkpoint"),
    ]:
        result, notes = benday(*arguments)
        assert result is None
        assert message in notes
        assert "epoch" not in notes
    change_config(Path("bert"), model_type="roberta")
    assert "model_type is 'roberta'" in benday("inspect", "bert", "--task=squad")[1]
