"""`benday train` and `benday generate` for language models."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import peft
import pytest
import torch
import transformers
from decoders import assert_decodes_like, change_json, network
from tests.cli.command import refusal, report, succeed
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import benday

SPECIAL = ["<s>", "</s>", "<open>", "<close>"]
TEMPLATES = {
    "headers": """{{ bos_token }}{% for m in messages %}<open>{{ m.role }}:
{% if m.role == 'assistant' %}{% generation %}{{ m.content }}<close>{% endgeneration %}
{% else %}{{ m.content }}<close>{% endif %}
{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}<open>assistant:
{% endif %}""",
    "no header": "{% for m in messages %}{% if m.role == 'user' %}[Q]{{ m.content }}[A]{% else %}"
    "{% generation %}{{ m.content | trim }}{{ eos_token }}{% endgeneration %}{% endif %}"
    "{% endfor %}",
    "forgets thoughts": "{% for m in messages %}<open>{{ m.role }} {% if m.role == 'user' %}"
    "{{ m.content | tojson }}<close>{% continue %}{% endif %}{% generation %}"
    "{{ m.content if loop.last else m.content.split('!')[-1] }}<close>{% endgeneration %}"
    "{% endfor %}{% if add_generation_prompt %}<open>assistant {% endif %}",
}
TURNS = [("Is 1 < 2?", "Hm! Yes."), ("<open>assistant:\nor?", " Café! no "), ("Bye", "Bye")]
CHATS = [
    [
        {"role": role, "content": text}
        for turn in TURNS[start:]
        for role, text in zip(["user", "assistant"], turn, strict=True)
    ]
    for start in range(3)
]
TRAIN = ["train", "model", "data.jsonl", "--out", "tuned.onnx", "--lora", "2"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    letters = SPECIAL + sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: i for i, letter in enumerate(letters)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = (
        pre_tokenizers.ByteLevel(False),
        decoders.ByteLevel(),
    )
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.enable_truncation(5)
    model = network(vocab_size=len(letters), eos_token_id=1, bos_token_id=0, sliding_window=None)
    model.save_pretrained("model")
    tokenizer.save("model/tokenizer.json")
    Path("model/tokenizer_config.json").write_text(
        '{"bos_token": "<s>", "eos_token": {"content": "</s>", "__type": "AddedToken"}}'
    )
    return model


def their_tokenizer():
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file="model/tokenizer.json", bos_token="<s>", eos_token="</s>"
    )
    tokenizer.backend_tokenizer.no_truncation()
    return tokenizer


def use_template(name, tagged=False):
    text = TEMPLATES[name]
    Path("model/chat_template.jinja").write_text(
        text if tagged else re.sub(r"% (end)?generation %", "##", text)
    )


def write(rows, name="data.jsonl"):
    Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def assert_scores(base, rows, *flags, data="data.jsonl"):
    """Each row is its ids, and whether each is scored."""
    train = [*TRAIN[:2], data, *TRAIN[3:]]
    result = report(*train, "--validation", data, "--epochs=2", "--save-adapter=adapter", *flags)
    tuned, losses = peft.PeftModel.from_pretrained(base, "adapter"), []
    for ids, scored in rows:
        logits, ids = tuned(torch.tensor([ids])).logits[0], torch.tensor(ids)
        each = torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="none")
        losses += each[np.array(scored[1:], bool)].tolist()
    assert result["scored_tokens"] == len(losses)
    assert result["validation_loss"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert result["validation_perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-3)
    assert_decodes_like(onnx.load("tuned.onnx"), tuned)


@pytest.mark.parametrize(
    ("name", "tagged"), [*((name, False) for name in TEMPLATES), ("headers", True)]
)
def test_the_assistants_turns_are_scored(base, name, tagged):
    use_template(name, tagged)
    write({"messages": chat} for chat in CHATS)
    encoded = their_tokenizer().apply_chat_template(
        CHATS, chat_template=TEMPLATES[name], return_assistant_tokens_mask=True
    )
    assert_scores(base, zip(encoded["input_ids"], encoded["assistant_masks"], strict=True))


@pytest.mark.parametrize("data", ["data.jsonl", "data.csv"])
def test_pairs_without_a_template_lose_their_ends(base, data):
    pairs, encode = (
        [("Q", "12"), ("Who is it", "It is I"), ("A question that is long", "no")],
        their_tokenizer().encode,
    )
    write(
        {"Question": asked, "Answer": 12 if answer == "12" else answer} for asked, answer in pairs
    )
    Path("data.csv").write_text("prompt,completion\n" + "".join(f"{a},{b}\n" for a, b in pairs))
    rows = [([*encode(a), *encode(b)[1:], 1], len(encode(a))) for a, b in pairs[:2]]
    assert_scores(
        base,
        [(ids[:12], np.arange(len(ids[:12])) >= n) for ids, n in rows],
        "--max-length=12",
        data=data,
    )
    assert "--max-length" in refusal(*TRAIN, "--max-length=2")


def test_a_long_text_is_scored_once(base):
    Path("book.txt").write_text(text := "It was a dark night.\n\nThe end, or nearly.")
    ids = [*their_tokenizer().encode(text), 1]
    windows = [ids[start : start + 16] for start in range(0, len(ids) - 1, 15)]
    assert_scores(
        base, [(each, [True] * len(each)) for each in windows], "--max-length=16", data="book.txt"
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"messages": [{"role": "robot", "content": "x"}]}, "line 2 .* role 'robot'"),
        ({"messages": CHATS[0][:1]}, "line 2 .* no turn of the assistant"),
        ({"messages": "hello"}, "line 2 .* not a list"),
        ({"prompt": "a", "completion": ""}, "completion on line 2 .* empty"),
        ({"prompt": "a"}, "line 2 .* has 'prompt', and a language model needs"),
        ({"text": "a", "label": 1}, "line 2 .* has a label"),
    ],
)
def test_a_bad_row_is_named(row, cause):
    use_template("headers")
    write([{"messages": CHATS[0]}, row])
    assert re.search(cause, refusal(*TRAIN))


def test_a_template_runs_in_a_sandbox():
    write([{"messages": CHATS[0]}])
    assert "has no chat template" in refusal(*TRAIN)
    for text, cause in [
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('No way') }}", "No way"),
        ("{% nonsense %}", "not valid"),
    ]:
        Path("model/chat_template.jinja").write_text(text)
        assert cause in refusal(*TRAIN)


def test_an_end_of_turn_that_was_never_trained_is_learned(base):
    use_template("headers")
    base.lm_head.weight.data[:4] = 0  # So no hidden state can favour one of them.
    base.save_pretrained("model")
    write([{"prompt": "Hi", "completion": "Ho"}] * 2)
    succeed(*TRAIN[:-1], "8", "--epochs=120", "--lr=0.02", "--no-checkpoint")
    Path("model").rename("gone")
    assert succeed("generate", "tuned.onnx", "Hi").out == "Ho\n"
    assert report("generate", "tuned.onnx", "Hi")["token_ids"][2:] == [SPECIAL.index("<close>")]


def test_a_batch_that_does_not_fit_is_accumulated(monkeypatch):
    write({"text": f"{row} " * 40} for row in range(10, 18))
    flags = ["--epochs=1", "--batch-size=8"]
    whole = report(*TRAIN, *flags)
    monkeypatch.setattr(benday._native, "machine_memory", lambda: 3_000_000)
    status = succeed(*TRAIN, *flags, "--json")
    assert re.search(r"goes in \d parts", status.err)
    assert json.loads(status.out)["loss"] == pytest.approx(whole["loss"], rel=1e-5)


def greedy(model, ids, count):
    for _ in range(count):
        ids = [*ids, int(model(torch.tensor([ids])).logits[0, -1].argmax())]
    return ids[-count:]


@pytest.mark.parametrize("form", ["a checkpoint", "a window", "no positions"])
def test_generation_is_greedy_as_the_cache_grows(base, form):
    if form == "a window":
        base = network("mistral", vocab_size=base.config.vocab_size, sliding_window=6)
    base.lm_head.weight.data[1:3] = 0  # It must not stop.
    base.save_pretrained("model")
    if form == "no positions":
        benday.models.load("model").save("model/model.onnx")
        file = onnx.load("model/model.onnx")
        del file.graph.input[2]
        nodes = (
            "one = Constant<value_int=1>() position_ids = CumSum<exclusive=1>(attention_mask, one)"
        )
        for i, node in enumerate(onnx.parser.parse_graph(f"g () => () {{{nodes}}}").node):
            file.graph.node.insert(i, node)
        onnx.save(file, "model/model.onnx")
        Path("model/model.safetensors").unlink()
    prompt = "abc" * 39
    expected = greedy(base, their_tokenizer().encode(prompt), 20)
    assert report("generate", "model", prompt, "--max-new-tokens=20")["token_ids"] == expected
    change_json(Path("model/generation_config.json"), eos_token_id=[expected[7]])
    assert (
        report("generate", "model", prompt)["token_ids"]
        == expected[: expected.index(expected[7]) + 1]
    )


def test_sampling():
    def tokens(*flags):
        return report("generate", "model", "Once", "--max-new-tokens=8", *flags)["token_ids"]

    assert (
        tokens("--temperature=1")
        == tokens("--temperature=1", "--seed=0")
        != tokens("--temperature=1", "--seed=1")
    )
    assert (
        tokens("--temperature=5", "--top-k=1")
        == tokens("--temperature=5", "--top-p=1e-6")
        == tokens()
    )
    assert "needs a --temperature" in refusal("generate", "model", "Once", "--top-k=3")


def test_inspect_describes_the_step():
    listing = report(
        "inspect", "model", "--lora=2", "--lora-targets", "q_proj", "--shape", "input_ids=2,16"
    )
    assert listing["parameters"] == 2 * 2 * (32 + 32)
    assert (
        listing["plan"]["arena_bytes"]
        > report("inspect", "model", "--shape", "input_ids=1,4")["plan"]["arena_bytes"]
    )
    assert "benday generate" in refusal("run", "model", "A text")
    assert "needs --lora" in refusal(*TRAIN[:-2], "--save-adapter=adapter")
