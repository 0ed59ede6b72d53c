"""Measures the memory of LoRA steps: on long rows, and on a large decoder in 4 bits.

The weights are random. Each step runs in a process of its own.
"""

import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import benday

# Llama 3.2 1B's.
WORDS, WIDTH, INNER, LAYERS, HEADS, KEY_HEADS, HEAD = 128256, 2048, 8192, 16, 32, 8, 64
BLOCK = 32


def write_small(folder):
    import transformers
    from peer_workloads import decoder_config

    transformers.LlamaForCausalLM(decoder_config()).bfloat16().save_pretrained(folder)


def write_large(path):
    """As ONNX Runtime GenAI's builder lays it out, with the embedding tied to the output layer."""
    import onnx
    from onnx import TensorProto, helper

    random, nodes, stored = np.random.default_rng(0), [], {}
    declare = helper.make_tensor_value_info
    inputs = [
        declare(name, TensorProto.INT64, ["batch", name])
        for name in ("input_ids", "attention_mask")
    ]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch", "input_ids", WORDS])]

    def keep(name, array):
        stored[name] = array
        return name

    def add(op, *operands, results=None, domain="", **attributes):
        results = results or [f"{op}{len(nodes)}"]
        nodes.append(helper.make_node(op, operands, results, domain=domain, **attributes))
        return results[0]

    def fused(op, *operands, **attributes):
        return add(op, *operands, domain="com.microsoft", **attributes)

    def codes(name, rows, size):
        shape = rows, size // BLOCK
        return (
            keep(
                f"{name}.MatMul.weight_Q4",
                random.integers(256, size=(*shape, BLOCK // 2), dtype="u1"),
            ),
            keep(f"{name}.MatMul.weight_scales", np.full(shape, 0.004, "f4")),
        )

    def linear(x, name, size, rows, weight=None, **named):
        weight = weight or codes(name, rows, size)
        return fused("MatMulNBits", x, *weight, K=size, N=rows, bits=4, block_size=BLOCK, **named)

    def normalize(x, name):
        return add("SimplifiedLayerNormalization", x, keep(f"{name}.weight", np.ones(WIDTH, "f4")))

    one, angles = (
        keep("one", np.array([1])),
        np.outer(np.arange(2048), 1e4 ** -np.linspace(0, 1, HEAD // 2)),
    )
    tables = (
        keep("cos_cache", np.cos(angles, dtype="f4")),
        keep("sin_cache", np.sin(angles, dtype="f4")),
    )
    lengths = add(
        "Cast", add("Sub", add("ReduceSum", "attention_mask", one, keepdims=0), one), to=6
    )
    total = add(
        "Cast", add("Gather", add("Shape", "attention_mask"), keep("axis", np.array(1))), to=6
    )
    head = codes("lm_head", WORDS, WIDTH)
    table = add("Reshape", head[0], keep("table_shape", np.array([WORDS, WIDTH // 2])))
    x = fused(
        "GatherBlockQuantized",
        table,
        "input_ids",
        head[1],
        bits=4,
        block_size=BLOCK,
        quantize_axis=1,
    )
    for layer in range(LAYERS):
        name = f"model.layers.{layer}"
        past, present = (
            [f"{kind}.{layer}.{part}" for part in ("key", "value")]
            for kind in ("past_key_values", "present")
        )
        inputs += [
            declare(each, TensorProto.FLOAT, ["batch", KEY_HEADS, "past", HEAD]) for each in past
        ]
        outputs += [
            declare(each, TensorProto.FLOAT, ["batch", KEY_HEADS, "all", HEAD]) for each in present
        ]
        y = normalize(x, f"{name}.input_layernorm")
        y = linear(y, f"{name}.attn.qkv_proj", WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD)
        heads = {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": 1}
        y = fused(
            "GroupQueryAttention",
            y,
            "",
            "",
            *past,
            lengths,
            total,
            *tables,
            results=[f"{name}.mixed", *present],
            **heads,
        )
        x = add("Add", x, linear(y, f"{name}.attn.o_proj", WIDTH, WIDTH))
        y = normalize(x, f"{name}.post_attention_layernorm")
        gate, up = (linear(y, f"{name}.mlp.{part}_proj", WIDTH, INNER) for part in ("gate", "up"))
        y = add("Mul", add("Mul", gate, add("Sigmoid", gate)), up)
        x = add("Add", x, linear(y, f"{name}.mlp.down_proj", INNER, WIDTH))
    linear(normalize(x, "model.norm"), "lm_head", WIDTH, WORDS, head, results=["logits"])
    tensors = [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()]
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(nodes, "g", inputs, outputs, tensors), opset_imports=opsets
    )
    onnx.save(model, path, save_as_external_data=True, location=f"{path.name}.data")


def trainer_and_batch(source, tokens, budget=None):
    model = benday.models.load(source) if source.is_dir() else source
    options = {
        "optimizer": benday.optim.AdamW(1e-4),
        "lora": benday.LoRA(),
        "memory_budget": budget,
    }
    ids = np.random.default_rng(0).integers(0, 49152, (1, tokens))
    return benday.Trainer(model, loss="next_token", **options), {"input_ids": ids, "labels": ids}


def plan(source, tokens):
    trainer, batch = trainer_and_batch(source, tokens)
    arena = trainer.plan(batch).arena_bytes
    print(f"{source.name}, {tokens} tokens: an arena of {arena / 1e6:,.0f} MB")


def step(source, tokens, budget):
    trainer, batch = trainer_and_batch(source, tokens, budget)
    started = time.perf_counter()
    loss = trainer.step(batch)
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(
        f"{source.name}, {tokens} tokens, a budget of {budget / 1e6:,.0f} MB: loss {loss:.2f} "
        f"in {time.perf_counter() - started:.0f} s, and a peak of {peak / 1e6:,.0f} MB"
    )


def apart(work, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def main():
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "135M"), Path(folder, "1B.onnx")
        apart(write_small, small)
        for tokens in (512, 1024, 2048, 4096):
            apart(plan, small, tokens)
        apart(step, small, 2048, 10**9)
        apart(write_large, large)
        apart(step, large, 512, 1_600_000_000)


if __name__ == "__main__":
    main()
