"""Adapters go to and from PEFT."""

import copy

import numpy as np
import peft
import pytest
import safetensors.numpy
import torch
import transformers
from decoders import (
    WORDS,
    assert_close,
    assert_decodes_like,
    assert_trains_like,
    batch_of,
    change_json,
    exported,
    forward,
    learned,
    loaded,
    lora,
    network,
    runtime,
    trainer_of,
    with_peft,
)

import benday

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def saved_by_peft(model, folder, targets, **changes):
    adapted = with_peft(model, targets, **changes)
    for weight in learned(adapted).values():
        weight.data += 0.1 * torch.randn_like(weight)
    adapted.save_pretrained(folder)
    return adapted


@pytest.mark.parametrize(
    ("targets", "changes"),
    [
        (
            ["k_proj", "up_proj"],
            {
                "use_rslora": True,
                "rank_pattern": {r"1\..*k_proj": 7},
                "alpha_pattern": {"up_proj": 2},
            },
        ),
        (["o_proj", "lm_head"], {}),
        (["v_proj"], {"modules_to_save": ["lm_head", "model.norm"]}),
    ],
)
def test_an_adapter_goes_both_ways(targets, changes, tmp_path):
    base, batch = network(), batch_of(10, 6)
    model = saved_by_peft(base, tmp_path / "theirs", targets, **changes)
    trainer = trainer_of(loaded(base, tmp_path), lora=benday.LoRA(adapter=tmp_path / "theirs"))
    assert_close(trainer.predict(batch)["logits"][0], forward(model, batch).logits[0])
    assert_trains_like(trainer, model, batch)
    trainer.save_adapter(tmp_path / "ours")
    again = peft.PeftModel.from_pretrained(copy.deepcopy(base), tmp_path / "ours")
    assert_decodes_like(exported(trainer, tmp_path), again)


def test_a_new_classifier_is_saved_whole(tmp_path):
    config = transformers.DistilBertConfig(
        vocab_size=WORDS, dim=16, hidden_dim=16, n_layers=1, n_heads=2, num_labels=3
    )
    model, ids = (
        transformers.DistilBertForSequenceClassification(config).eval(),
        batch_of(7, 7)["input_ids"],
    )
    torch.onnx.export(
        model, (torch.tensor(ids),), tmp_path / "m.onnx", dynamo=False, input_names=["input_ids"]
    )
    trainer = trainer_of(tmp_path / "m.onnx", "cross_entropy", lora=lora(), num_classes=3)
    for _ in range(3):
        trainer.step({"input_ids": ids, "labels": [2, 0]})
    trainer.save_adapter(tmp_path / "adapter")
    (logits,) = runtime(exported(trainer, tmp_path))({"input_ids": ids}).values()
    assert_close(
        logits,
        peft.PeftModel.from_pretrained(model, tmp_path / "adapter")(torch.tensor(ids)).logits,
    )


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"use_dora": True},
        {"bias": "all"},
        {"lora_bias": True},
        {"layer_replication": [[0, 1]]},
        {"alora_invocation_tokens": [4]},
        {"init_lora_weights": "pissa"},
        {"trainable_token_indices": [1]},
        {"alpha_pattern": {"(": 1}},
    ],
    ids=lambda change: next(iter(change)),
)
def test_what_would_change_the_result_is_refused(change, tmp_path):
    saved_by_peft(network(), tmp_path, ["q_proj"])
    change_json(tmp_path / "adapter_config.json", **change)
    with pytest.raises(benday.Error, match=next(iter(change))):
        trainer_of(loaded(network(), tmp_path), lora=benday.LoRA(adapter=tmp_path))


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"num_hidden_layers": 1}, r"no linear layer '.*layers\.1"), ({"head_dim": 4}, r"\[16,32\]")],
)
def test_an_adapter_of_another_model_is_refused(other, cause, tmp_path):
    saved_by_peft(network(), tmp_path, ["q_proj"])
    with pytest.raises(benday.Error, match=cause):
        trainer_of(loaded(network(**other), tmp_path), lora=benday.LoRA(adapter=tmp_path))


def test_a_checkpoint_has_only_the_branches_and_resumes_exactly(tmp_path):
    decoder, batch = loaded(network(), tmp_path), batch_of(9, 5)
    first, second = (trainer_of(decoder, lora=lora(dropout=0.2)) for _ in range(2))
    first.step(batch)
    first.save(tmp_path / "run")
    names = {
        name
        for name in safetensors.numpy.load_file(tmp_path / "run")
        if not name.startswith("benday/")
    }
    assert names == learned(with_peft(network())).keys()
    second.restore(tmp_path / "run")
    np.testing.assert_array_equal(
        *([each.step(batch) for _ in range(2)] for each in (first, second))
    )
    with pytest.raises(benday.Error, match="cannot restore"):
        trainer_of(decoder, lora=benday.LoRA(3, 6, 0.2)).restore(tmp_path / "run")
    with pytest.raises(benday.Error, match="no LoRA"):
        trainer_of(decoder).save_adapter(tmp_path)
