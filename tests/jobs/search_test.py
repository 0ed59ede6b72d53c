"""Embeddings and reranking."""

import itertools

import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score
from subjects import STILL, TOPICS, labelled, output_for, write_csv, write_encoder
from tests.cli.command import refusal, report, succeed

POOLS = {
    "cls_token": lambda tokens: tokens[0],
    "mean_tokens": lambda tokens: tokens.mean(0),
    "max_tokens": lambda tokens: tokens.max(0),
    "lasttoken": lambda tokens: tokens[-1],
}
TEXTS = [text for text, _ in labelled(60)]


def vectors(texts, model="encoder/model.onnx", pool="mean_tokens", prompt=""):
    rows = np.array(
        [POOLS[pool](output_for(model, prompt + text, "last_hidden_state")) for text in texts]
    )
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def in_batch_loss(logits):
    return np.mean(special.logsumexp(logits, axis=1) - np.diag(logits))


@pytest.mark.parametrize("pool", POOLS)
def test_triplets_with_the_models_pooling_and_prompts(pool):
    prompts = {"prompts": {"query": "ask ", "passage": "say "}}
    write_encoder(
        **{
            "1_Pooling/config.json": {f"pooling_mode_{pool}": True},
            "config_sentence_transformers.json": prompts,
        }
    )
    rows = list(zip(TEXTS[:10], TEXTS[10:20], TEXTS[20:30], strict=True))
    data = write_csv("data.csv", ["anchor", "positive", "negative"], rows)
    result = report("train", "encoder", data, *STILL, "--out=tuned.onnx")
    cosines = (
        vectors(TEXTS[:10], pool=pool, prompt="ask ")
        @ vectors(TEXTS[10:30], pool=pool, prompt="say ").T
    )
    assert result["task"] == "embedding"
    assert result["loss"] == pytest.approx(in_batch_loss(20 * cosines), abs=1e-3)
    printed = report("run", "tuned.onnx", data)["predictions"]
    np.testing.assert_allclose(printed[0]["similarities"], cosines[0, [0, 10]], atol=1e-4)
    (row,) = report("run", "tuned.onnx", TEXTS[0])["predictions"]
    np.testing.assert_allclose(row["embedding"], vectors(TEXTS[:1], pool=pool)[0], atol=1e-4)


def test_duplicates_are_never_negatives():
    write_encoder()
    a, b, c, d, e, f, g, h = TEXTS[:8]
    rows = [(a, b), (a, c), (d, e), (f, e), (g, h), (h, g)]
    data = write_csv("data.csv", ["query", "answer"], rows)
    anchors, positives = (vectors(column) for column in zip(*rows, strict=True))
    logits = 20 * anchors @ positives.T
    logits[np.arange(6), [1, 0, 3, 2, 5, 4]] = -np.inf
    result = report("train", "encoder", data, *STILL, "--out=tuned.onnx")
    assert result["loss"] == pytest.approx(in_batch_loss(logits), abs=1e-3)


def test_scored_pairs():
    write_encoder()
    scores = np.arange(27) % 7 / 1.5
    data = write_csv(
        "data.csv",
        ["sentence1", "sentence2", "score"],
        zip(TEXTS, TEXTS[30:57], scores, strict=False),
    )
    result = report("train", "encoder", data, f"--validation={data}", *STILL, "--out=tuned.onnx")
    cosines = (vectors(TEXTS[:27]) * vectors(TEXTS[30:57])).sum(1)
    gaps = (cosines[:, None] - cosines)[scores[:, None] < scores]
    assert result["loss"] == pytest.approx(np.log1p(np.exp(20 * gaps).sum()), abs=1e-3)
    assert result["validation_spearman"] == pytest.approx(
        stats.spearmanr(cosines, scores)[0], abs=1e-3
    )


def test_labelled_texts_learn_to_find_their_class():
    write_encoder()
    rows = [(text, label) for i, (text, label) in enumerate(labelled(90)) if i]
    rows = list({tuple(sorted(text.split())): (text, label) for text, label in rows}.values())
    data, labels = write_csv("data.csv", ["text", "label"], rows), np.array([r[1] for r in rows])
    cosines = (found := vectors(text for text, _ in rows)) @ found.T - 9 * np.eye(len(rows))
    ranks = 1 + (labels[np.argsort(-cosines)] == labels[:, None]).argmax(1)
    before = report("evaluate", "encoder", data)
    assert (before["recall_at_1"], before["mrr"]) == pytest.approx(
        (np.mean(ranks == 1), np.mean(1 / ranks))
    )
    succeed("train", "encoder", data, "--task=embedding", "--epochs=20", "--lr=0.05", "--out=tuned")
    assert report("evaluate", "tuned", data)["recall_at_1"] > max(before["recall_at_1"], 0.97)


def test_what_embeddings_refuse():
    write_encoder()
    data = write_csv(
        "data.csv", ["anchor", "positive"], [("rain", "snow"), ("tea", ""), ("map", "road")]
    )
    assert "line 3 of 'data.csv' has an empty text" in refusal(
        "train", "encoder", data, "--out=a.onnx"
    )
    for flag in ["--accumulate=2", "--label-smoothing=0.1"]:
        assert "does not apply to embeddings" in refusal(
            "train", "encoder", data, flag, "--out=a.onnx"
        )


GRADES = itertools.cycle([2, 3])


def graded(hit):
    return next(GRADES) if hit else 0


@pytest.mark.parametrize("spell", [int, graded, ["no", "yes"].__getitem__])
def test_reranking(spell):
    write_encoder()
    queries = [(word, topic) for topic, words in TOPICS.items() for word in words[:2]]
    hits = [
        (query, text, topic == label) for query, topic in queries for text, label in labelled(9)
    ]
    data = write_csv(
        "data.csv", ["query", "passage", "label"], [(q, t, spell(hit)) for q, t, hit in hits]
    )
    result = report("train", "encoder", data, "--validation=0.3", "--epochs=5", "--out=tuned.onnx")
    assert (result["task"], result["validation_rows"]) == ("reranking", 18)  # Two whole queries.
    scores = np.array([output_for("tuned.onnx", row[:2], "logits")[0] for row in hits]).reshape(
        6, 9
    )
    relevant = np.array([hit for *_, hit in hits]).reshape(6, 9)
    ranks = 1 + np.take_along_axis(relevant, np.argsort(-scores), 1).argmax(1)
    wanted = {"auc": roc_auc_score(relevant.ravel(), scores.ravel()), "mrr": np.mean(1 / ranks)}
    found = report("evaluate", "tuned.onnx", data)
    assert {key: found[key] for key in wanted} == pytest.approx(wanted, abs=2e-3)
    passages = [text for text, _ in labelled(9)]
    lines = succeed("run", "tuned.onnx", "soup", *passages).out.splitlines()
    assert [line.split("\t")[3] for line in lines] == [passages[i] for i in np.argsort(-scores[0])]
    again = report("train", "tuned.onnx", data, *STILL, "--out=again.onnx")
    assert again["task"] == "reranking"
    assert report("evaluate", "again.onnx", data)["auc"] == found["auc"]  # Its head has stayed.
