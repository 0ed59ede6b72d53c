"""What the files beside a model say about its tokens, and texts too long to tokenise whole."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest
from command import refusal, report
from numpy.testing import assert_allclose
from tests.frontend.models import cross_entropy, softmax
from text_models import (
    LAST,
    LAST_BEFORE_END,
    POSITIONS,
    TEXTS,
    WORDS,
    measure,
    names,
    one_by_one,
    probabilities,
    write_json,
    write_model,
    write_table,
)
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from benday._cli.models import ModelFile
from benday._cli.text import Encoder, TextBatches

CLASSES = names("no", "yes")
LABELS = [1, 0, 0, 1, 1]


def change_tokenizer(change):
    tokenizer = Tokenizer.from_file("tokenizer.json")
    change(tokenizer)
    tokenizer.save("tokenizer.json")


def assert_gives(scores, texts=TEXTS):
    """When it runs, when it trains, and from the trained file alone."""
    assert_allclose(probabilities("model.onnx", *texts), softmax(scores), atol=1e-5)
    result = measure(write_table(zip(texts, LABELS, strict=True)))
    assert result["validation_loss"] == pytest.approx(cross_entropy(scores, LABELS), rel=1e-4)
    write_json("config.json", pad_token_id=0, model_type="bert", problem_type="regression")
    write_json("tokenizer_config.json", padding_side="right", truncation_side="right")
    assert_allclose(probabilities("tuned.onnx", *texts), softmax(scores), atol=1e-5)


@pytest.mark.parametrize(
    "state",
    [
        lambda: write_json("tokenizer_config.json", pad_token="<end>"),
        lambda: write_json("tokenizer_config.json", pad_token={"content": "<end>"}),
        lambda: write_json("special_tokens_map.json", pad_token="<end>"),
        lambda: write_json("config.json", pad_token_id=WORDS.index("<end>"), id2label=CLASSES),
        lambda: change_tokenizer(lambda t: t.enable_padding(pad_id=10, pad_token="<end>")),
    ],
)
def test_pad_token(state):
    write_model(LAST_BEFORE_END, id2label=CLASSES)
    state()
    assert_gives(one_by_one(TEXTS))


@pytest.mark.parametrize("positions", [False, True])
@pytest.mark.parametrize(
    "state",
    [
        lambda: write_json("tokenizer_config.json", padding_side="left"),
        lambda: change_tokenizer(lambda t: t.enable_padding(direction="left")),
    ],
)
def test_padding_on_the_left(state, positions):
    write_model(LAST, positions=positions, id2label=CLASSES)
    state()
    assert_gives(one_by_one(TEXTS))


@pytest.mark.parametrize(
    "state",
    [
        lambda: write_json("tokenizer_config.json", truncation_side="left", model_max_length=3),
        lambda: change_tokenizer(lambda t: t.enable_truncation(3, direction="left")),
    ],
)
def test_truncation_on_the_left(state):
    write_model(id2label=CLASSES)
    state()
    assert_gives(one_by_one(" ".join(text.split()[-3:]) for text in TEXTS))


@pytest.mark.parametrize("kind", ["roberta", "xlm-roberta", "mpnet"])
def test_positions_of_roberta_start_after_the_padding(kind):
    config = {"model_type": kind, "max_position_embeddings": POSITIONS, "pad_token_id": 1}
    write_model(positions=True, id2label=CLASSES, **config)
    assert "takes 16 tokens" in refusal("run", "model.onnx", "good", "--max-length=17")
    words = TEXTS[3].split() * 5
    scores = one_by_one([*TEXTS[:4], " ".join(words[:16])], first_position=2)
    assert_gives(scores, [*TEXTS[:4], " ".join(words)])


def test_file_with_the_metadata_of_the_first_release_runs():
    write_model(positions=True, model_type="roberta", problem_type="multi_label_classification")
    change_tokenizer(lambda t: (t.enable_padding(pad_id=1), t.enable_truncation(12)))
    model, tokenizer = onnx.load("model.onnx"), Path("tokenizer.json").read_text()
    entries = {"benday.classes": '["a", "b"]', "benday.tokenizer": tokenizer}
    onnx.helper.set_model_props(model, entries | {"benday.output": "logits"})
    onnx.save(model, "old.onnx")
    assert_allclose(probabilities("old.onnx", *TEXTS), softmax(one_by_one(TEXTS)), atol=1e-5)


def test_settings_that_mean_nothing_are_refused():
    write_model(problem_type="ranking")
    assert "'ranking'" in refusal("run", "model.onnx", "good")
    write_model()
    write_json("tokenizer_config.json", padding_side="top")
    assert "padding_side is 'top'" in refusal("run", "model.onnx", "good")


def prose(words, seed):
    random = np.random.default_rng(seed)
    pieces = [*WORDS, "unheard", "1234567", "\u00e9t\u00e9,", "x" * 120, " ", "\n", "it's"]
    return " ".join(random.choice(pieces, words))


def trained_tokenizer(kind):
    if kind == "WordPiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer
    else:
        tokenizer, trainer = Tokenizer(models.BPE(unk_token="<unk>")), trainers.BpeTrainer
        if kind == "bytes":
            tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
        else:  # As Llama 2's, which does not split a text into words.
            tokenizer.normalizer = normalizers.Prepend("_")
    options = {"vocab_size": 90, "special_tokens": ["<unk>"], "show_progress": False}
    tokenizer.train_from_iterator([prose(300, 0)], trainer(**options))
    tokenizer.post_processor = processors.BertProcessing(("<unk>", 0), ("<unk>", 0))
    return tokenizer


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("kind", ["WordPiece", "bytes", "whole"])
def test_long_text_gives_the_tokens_of_cutting_afterwards(kind, side):
    write_model()
    tokenizer = trained_tokenizer(kind)
    tokenizer.enable_truncation(256, direction=side)
    tokenizer.save("tokenizer.json")
    long, longer = prose(900, 1), prose(1100, 2)
    texts = [(long,), (" " * 9000 + long + " " * 9000,), ("x" * 20_001,), (long, "good")]
    texts += [("good", long), (long, longer), (longer, long), (long, long), (long + " a", long)]
    texts += [(prose(150, 3), long), (long, prose(150, 3))]
    tokens = Encoder(ModelFile("model.onnx"), None, None).encode(texts)
    rows = np.split(tokens.ids, tokens.lengths.cumsum())
    for text, row in zip(texts, rows, strict=False):
        assert row.tolist() == tokenizer.encode(*text).ids


@pytest.mark.parametrize("side", ["right", "left"])
def test_tokenizer_never_sees_much_of_a_long_text(side):
    write_model()
    write_json("tokenizer_config.json", truncation_side=side)
    encoder = Encoder(ModelFile("model.onnx"), None, None)
    (chunk,) = encoder._chunks([("very good " * 10**6,), ("good", "very dull " * 10**6)])
    assert max(len(part) for text in chunk for part in text) < 20_000


def test_fingerprint_tells_apart_all_that_decides_the_batches():
    write_model()

    def fingerprint(texts=TEXTS, labels=LABELS, size=2, length=None):
        encoder = Encoder(ModelFile("model.onnx"), None, length)
        return TextBatches(encoder, [(t,) for t in texts], np.array(labels), size).fingerprint()

    found = [fingerprint(), fingerprint(TEXTS[::-1]), fingerprint(labels=LABELS[::-1])]
    found += [fingerprint(size=3), fingerprint(length=4)]
    assert fingerprint() == found[0]
    write_json("tokenizer_config.json", padding_side="left")
    assert len({*found, fingerprint()}) == 6


def test_hub_gives_external_data_of_any_name_and_a_tokenizer_under_onnx(monkeypatch):
    write_model(id2label=CLASSES)
    expected, remote, snapshot = softmax(one_by_one(TEXTS)), Path("remote"), Path("0" * 40)
    (remote / "onnx").mkdir(parents=True)
    external = {"save_as_external_data": True, "location": "weights[0].bin", "size_threshold": 0}
    onnx.save(onnx.load("model.onnx"), remote / "onnx/model.onnx", **external)
    shutil.copy("model.onnx", remote / "onnx/model_q4.onnx")
    shutil.move("tokenizer.json", remote / "onnx")
    shutil.move("config.json", remote)

    def snapshot_download(_, revision, allow_patterns):
        assert revision in (None, snapshot.name)
        files = [str(path.relative_to(remote)) for path in remote.rglob("*.*")]
        (snapshot / "onnx").mkdir(parents=True, exist_ok=True)
        for name in huggingface_hub.utils.filter_repo_objects(files, allow_patterns=allow_patterns):
            shutil.copy(remote / name, snapshot / name)
        return snapshot.absolute()

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    assert_allclose(probabilities("someone/tiny", *TEXTS), expected, atol=1e-5)
    read = {"config.json", "tokenizer.json", "model.onnx", "weights[0].bin"}
    assert {path.name for path in snapshot.rglob("*.*")} == read
    assert {path.name for path in ModelFile("someone/tiny").files()} == read


def test_many_rows_are_printed_in_order():
    write_model(id2label=CLASSES)
    Path("texts.jsonl").write_text("".join(json.dumps(text) + "\n" for text in TEXTS * 30))
    rows = report("run", "model.onnx", "texts.jsonl", "--batch-size=2")["predictions"]
    assert [row["text"] for row in rows] == TEXTS * 30
    found = [list(row["probabilities"].values()) for row in rows]
    assert_allclose(found, np.tile(softmax(one_by_one(TEXTS)), (30, 1)), atol=1e-5)


def test_first_batch_of_many_rows_does_not_wait_for_the_others():
    write_model()
    texts = [(text,) for text in TEXTS * 1000]
    batches = TextBatches(Encoder(ModelFile("model.onnx"), None, None), texts, None, 2)
    next(batches.shuffled(0))
    assert 0 < np.count_nonzero(batches.lengths) <= 100
