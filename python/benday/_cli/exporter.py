"""Exports a checkpoint with PyTorch, and checks the file against it. exporting.py runs this.

python -m benday._cli.exporter CHECKPOINT FOLDER AUTO_CLASS [HEIGHT WIDTH]
"""

import inspect
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import benday
from benday import _native
from benday._checks import Error
from benday._cli.exporting import MODEL_FILE, RESULT_FILE
from benday._cli.output import listed

_OPSET = 17
_TOLERANCE = 1e-3  # Of the largest output.


def _inputs(model: Any, size: list[int], rows: int, length: int) -> dict[str, Any]:
    if size:
        return {"pixel_values": torch.randn(rows, getattr(model.config, "num_channels", 3), *size)}
    if model.main_input_name != "input_ids":
        raise Error(f"it reads '{model.main_input_name}', which is neither text nor images")
    mask = (torch.arange(length) < length - torch.arange(rows)[:, None]).long()
    vocabulary = model.config.vocab_size
    ids = torch.randint(vocabulary // 2, vocabulary, (rows, length))
    inputs = {
        "input_ids": ids.masked_fill(mask == 0, getattr(model.config, "pad_token_id", 0) or 0),
        "attention_mask": mask,
    }
    takes_types = "token_type_ids" in inspect.signature(type(model).forward).parameters
    if takes_types and getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = torch.randint(2, (rows, length))
    return inputs


def _load(source: Path, kind: str) -> tuple[Any, set[str]]:
    """With the names of the weights that the checkpoint lacks."""
    model, info = getattr(transformers, kind).from_pretrained(
        source,
        dtype=torch.float32,
        attn_implementation="eager",
        trust_remote_code=False,
        output_loading_info=True,
    )
    model.config.use_cache = False
    # The exporter would store equal weights, such as a new layer's zeros, only once.
    for name, weight in model.named_parameters():
        if name in info["missing_keys"]:
            torch.nn.init.normal_(weight, std=0.02)
    return model.eval(), set(info["missing_keys"])


def _write(model: Any, size: list[int], output: str, path: Path) -> None:
    example, forward = _inputs(model, size, 2, 5), model.forward
    model.forward = lambda *given: forward(**dict(zip(example, given, strict=True)))[output]
    axes = {0: "batch"} if size else {0: "batch", 1: "sequence"}
    with torch.no_grad():
        of_tokens = not size and model(*example.values()).dim() == 3
    # Running statistics stay fixed, which suits the small batches of a fine-tune.
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.train()
    torch.onnx.export(
        model,
        tuple(example.values()),
        str(path),
        dynamo=False,
        opset_version=_OPSET,
        input_names=list(example),
        output_names=[output],
        dynamic_axes=dict.fromkeys(example, axes) | {output: axes if of_tokens else {0: "batch"}},
        do_constant_folding=False,  # So that weights keep their names.
        training=torch.onnx.TrainingMode.PRESERVE,
    )
    model.eval()


def _check(model: Any, size: list[int], output: str, exported: _native.Model) -> None:
    """On another shape than the one that was traced."""
    inputs = _inputs(model, size, 3, 7)
    with torch.no_grad():
        wanted = model(*inputs.values()).numpy()
    exported.for_inference()
    names = [name for name, _, _ in exported.inputs()]
    given = benday.Runner(exported).run({name: inputs[name] for name in names})[output]
    if given.shape != wanted.shape:
        raise Error(f"the file gives the shape {given.shape} where PyTorch gives {wanted.shape}")
    if not size and wanted.ndim == 3:
        live = inputs["attention_mask"].numpy() == 1
        given, wanted = given[live], wanted[live]
    if not (error := np.abs(given - wanted).max()) <= _TOLERANCE * np.abs(wanted).max():
        raise Error(f"the file's {output} differs from PyTorch's by {error:.2g}")


def export(source: Path, folder: Path, kind: str, size: list[int]) -> dict[str, Any]:
    torch.manual_seed(0)
    model, missing = _load(source, kind)
    output = "last_hidden_state" if kind == "AutoModel" else "logits"
    _write(model, size, output, folder / MODEL_FILE)
    exported = _native.Model.read(bytes(folder / MODEL_FILE))
    new = missing & {name for name, _, _ in exported.initializers()}
    if lacking := sorted(name for name in new if not name.startswith("classifier.")):
        raise Error(f"the checkpoint lacks the weights {listed(lacking)}")
    _check(model, size, output, exported)
    if not size and not (source / "tokenizer.json").is_file():
        with suppress(Exception):  # The command says so if it needs one.
            tokenizer: Any = transformers.AutoTokenizer.from_pretrained(source)
            if len(tokenizer) > len(tokenizer.all_special_ids):
                tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    return {"has_new_head": bool(new)}


def main() -> None:
    source, folder, kind, *size = sys.argv[1:]
    result = Path(folder, RESULT_FILE)
    try:
        result.write_text(json.dumps(export(Path(source), Path(folder), kind, [*map(int, size)])))
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300] or type(error).__name__
        result.write_text(json.dumps({"error": cause}))
        raise


if __name__ == "__main__":
    main()
