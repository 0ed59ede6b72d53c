"""Tagged words."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from subjects import STILL, TOPICS, labelled, output_for, tokenizer, write_csv, write_encoder
from tests.cli.command import refusal, report, succeed
from tests.frontend.models import cross_entropy

from benday._cli.columns import Layout
from benday._cli.data_files import DataFile
from benday._cli.jobs import entities, tagged

KINDS = {word: topic for topic, words in TOPICS.items() for word in words}
# A plural takes two tokens.
SENTENCES = [
    [
        (word + "s" * (i % 2), f"B-{KINDS[word]}") if word in KINDS else (word, "O")
        for word in text.split()
    ]
    for i, (text, _) in enumerate(labelled(40))
]
ROWS = [{"tokens": [w for w, _ in s], "ner_tags": [t for _, t in s]} for s in SENTENCES]


def conll(line="{word}\t{tag}", gap="\n\n"):
    return gap.join(
        "\n".join(
            line.format(word=word, tag=tag, index=i) for i, (word, tag) in enumerate(sentence, 1)
        )
        for sentence in SENTENCES
    )


FORMS = {
    "tabs.conll": conll(),
    "blank_with_tab.tsv": conll(gap="\n\t\n"),
    "windows.txt": ("\ufeff" + conll("{word} {tag}")).replace("\n", "\r\n"),
    "old_mac.conll": conll().replace("\n", "\r"),
    "2003.txt": "-DOCSTART- -X- -X- O\n\n" + conll("{word} NN B-NP {tag}"),
    "numbered.conllu": "# sent_id = 1\n"
    + conll("{index}\t{word}\t_\t{tag}" + "\t_" * 6, "\n\n# text = x\n"),
    "sheet.csv": "word,tag\n" + conll("{word},{tag}", "\n,\n"),
    "rows.jsonl": "\n".join(map(json.dumps, ROWS)),
    "lists.csv": lambda name: write_csv(name, list(ROWS[0]), [row.values() for row in ROWS]),
    "rows.parquet": lambda name: pq.write_table(pa.Table.from_pylist(ROWS), name),
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_sentences(name):
    form = FORMS[name]
    form(name) if callable(form) else Path(name).write_bytes(form.encode())
    data = DataFile(Path(name))
    assert tagged.is_conll(data) or any(map(tagged.names_lists, data.first_rows()))
    read = tagged.read_sentences(data, Layout())
    assert [list(zip(each.words, each.tags, strict=True)) for each in read] == SENTENCES


@pytest.mark.parametrize(
    ("tags", "wanted"),
    [
        ("B-a I-a O I-a B-a I-b", [(0, 2, "a"), (3, 4, "a"), (4, 5, "a"), (5, 6, "b")]),
        (
            "S-a B-a E-a I-a U-b L-b",
            [(0, 1, "a"), (1, 3, "a"), (3, 4, "a"), (4, 5, "b"), (5, 6, "b")],
        ),
        ("PER PER O LOC", [(0, 2, "PER"), (3, 4, "LOC")]),
    ],
)
def test_spans(tags, wanted):
    assert entities.spans(tags.split()) == wanted


def first_token_scores(sentence):
    text = " ".join(word for word, _ in sentence)
    owners = tokenizer().encode(text).word_ids
    return output_for("tuned.onnx", text, "logits")[[owners.index(i) for i in range(len(sentence))]]


def test_a_word_is_scored_at_its_first_token():
    write_encoder()
    Path("data.txt").write_text(conll())
    result = report(
        "train", "encoder", "data.txt", "--validation=data.txt", *STILL, "--out=tuned.onnx"
    )
    scores = np.concatenate(list(map(first_token_scores, SENTENCES)))
    labels = np.array([result["classes"].index(tag) for s in SENTENCES for _, tag in s])
    assert result["loss"] == pytest.approx(cross_entropy(scores, labels), 1e-4)
    # Every entity is one word, and every tag begins one.
    said, outside = scores.argmax(1), result["classes"].index("O")
    right = np.sum((said == labels) & (labels != outside))
    f1 = 2 * right / (np.sum(said != outside) + np.sum(labels != outside))
    assert result["validation_entity_f1"] == pytest.approx(f1)


def test_it_learns_and_no_word_of_a_long_sentence_is_lost():
    write_encoder()
    Path("data.conll").write_text(conll(gap="\n"))
    flags = ["--max-length=12", "--epochs=40", "--lr=0.05", "--out=tuned.onnx"]
    assert report("train", "encoder", "data.conll", *flags)["rows"] > 20
    assert report("evaluate", "tuned.onnx", "data.conll")["entity_f1"] == 1
    assert (
        succeed("run", "tuned.onnx", "the soups of rain").out
        == "soups (food), rain (weather)\tthe soups of rain\n"
    )
    (row,) = report("run", "tuned.onnx", "data.conll")["predictions"]
    assert row["tags"] == [tag for sentence in SENTENCES for _, tag in sentence]

    Path("more.conll").write_text("rain\tB-weather\nthe\tB-article\n")
    known = report("train", "tuned.onnx", "more.conll", *STILL, "--out=more.onnx")["classes"]
    assert known == ["B-food", "B-travel", "B-weather", "O", "B-article"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.conll", "a\tO\nrain\nsun\tB-weather\n", "line 2 of 'a.conll' has 1 field, not 2"),
        ("a.conll", "a\tO\nof\t0\nsun\tB-weather\n", "line 2 of 'a.conll' has the tag '0'"),
        (
            "a.jsonl",
            '{"tokens": ["a", "of"], "tags": ["O"]}',
            "line 1 of 'a.jsonl' has 2 words, but 1 tag",
        ),
    ],
)
def test_faults_name_their_line(name, content, cause):
    write_encoder()
    Path(name).write_text(content)
    assert cause in refusal("train", "encoder", name, "--out=a.onnx")
    Path("good.conll").write_text(conll())
    Path("new.conll").write_text("a\tO\n\nsun\tB-star\n")
    message = refusal("train", "encoder", "good.conll", "--validation=new.conll", "--out=a.onnx")
    assert "line 3 of 'new.conll' has the tag 'B-star'" in message
