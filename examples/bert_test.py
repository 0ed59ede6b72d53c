"""Runs BERT's two examples at a tiny size, and judges what they write with `transformers`."""

import os
import random
import subprocess
import sys

import pytest
import transformers

TOPICS = {"weather": ["rain", "snow", "wind"], "food": ["soup", "bread", "rice"]}


def run(script, *arguments):
    command = [sys.executable, f"examples/{script}", *map(str, arguments)]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, env=one_thread, capture_output=True, text=True)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    """On long runs of the words of one topic, so that the context tells a masked word's topic."""
    folder, draw = tmp_path_factory.mktemp("bert"), random.Random(0)
    lines = [" ".join(draw.choices(words, k=80)) for words in [*TOPICS.values()] * 30]
    (folder / "text.txt").write_text("\n".join(lines))
    sizes = ["--steps=600", "--length=12", "--layers=1", "--heads=1"]
    result = run("bert_pretraining.py", folder / "text.txt", "--out", folder / "out", *sizes)
    assert result.returncode == 0, result.stderr
    return folder / "out"


def test_pretraining_learns_to_fill_in_words(pretrained):
    fill = transformers.pipeline("fill-mask", str(pretrained), top_k=3)
    for words in TOPICS.values():
        guesses = fill(" ".join([*words, "[MASK]", *words, *words]))
        assert {guess["token_str"] for guess in guesses} == set(words)


def test_fine_tuning_learns_the_classes(pretrained, tmp_path):
    draw = random.Random(1)
    rows = [(draw.choices(words, k=5), topic) for topic, words in [*TOPICS.items()] * 100]
    (tmp_path / "data.tsv").write_text("".join(f"{' '.join(w)}\t{topic}\n" for w, topic in rows))
    flags = ["--out", tmp_path / "out", "--lr=3e-3", "--epochs=20"]
    result = run("bert_fine_tuning.py", pretrained, tmp_path / "data.tsv", *flags)
    assert "100.0% of held-out texts" in result.stdout, result.stderr
    classify = transformers.pipeline("text-classification", str(tmp_path / "out"))
    assert [classify(" ".join(words))[0]["label"] for words in TOPICS.values()] == list(TOPICS)


def test_pretraining_refuses_too_short_a_text(tmp_path):
    (tmp_path / "text.txt").write_text("Too few words.")
    assert "too short" in run("bert_pretraining.py", tmp_path / "text.txt").stderr
