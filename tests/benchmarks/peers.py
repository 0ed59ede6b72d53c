"""Times Benday beside PyTorch (training) or ONNX Runtime (inference), and compares peak memory.

Every run is a fresh process. The contenders take turns, and each ratio is the median over the
rounds. A workload is refused unless all compute the same first results.
"""

import argparse
import multiprocessing
import os
import pickle
import statistics
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np

WORKLOADS = [
    "mlp",
    "attention",
    "bert-mini",
    "bert-base",
    "bert-ragged",
    "deberta",
    "resnet18",
    "mobilenet",
    "convnext",
    "efficientnet",
    "segformer",
    "wav2vec2",
    "lstm",
    "llama-lora",
    "chat-lora",
]

# Without these, PyTorch's heap gives its pages back in each step, and faults them in again.
KEEP_PAGES = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def export(name, folder, options):
    import peer_workloads
    import torch

    model, batch, optimizer = peer_workloads.build(name)
    if options.inference:
        batch.pop("labels", None)
    modes = torch.onnx.TrainingMode
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model,
            tuple(batch.values()),
            folder / "model.onnx",
            dynamo=False,
            input_names=list(batch),
            output_names=["result"],
            training=modes.EVAL if options.inference else modes.TRAINING,
            do_constant_folding=options.inference,
        )
    arrays = {key: tensor.numpy() for key, tensor in batch.items()}
    (folder / "job").write_bytes(pickle.dumps((arrays, optimizer)))


def trained_weights(name):
    return ["*.lora_*"] if name.endswith("-lora") else None


def make_step(contender, name, path, optimizer, options):
    """Imports only what the contender needs, so that its memory is its own."""
    kind, settings = optimizer
    if contender == "benday":
        import benday

        if options.inference:
            runner = benday.Runner(path, threads=options.threads)
            return lambda batch: runner.run(batch)["result"]
        return benday.Trainer(
            path,
            loss="result",
            optimizer=getattr(benday.optim, kind)(**settings),
            train=trained_weights(name),
            threads=options.threads,
            memory_budget=options.memory_budget,
            precision="bfloat16" if options.bfloat16 else "float32",
        ).step
    if contender == "onnxruntime":
        import onnxruntime

        limits = onnxruntime.SessionOptions()
        limits.intra_op_num_threads = options.threads
        session = onnxruntime.InferenceSession(path, limits)
        return lambda batch: session.run(None, batch)[0]

    import peer_workloads
    import torch

    torch.set_num_threads(options.threads)
    layout = torch.channels_last if "channels_last" in contender else torch.contiguous_format
    model = peer_workloads.build(name)[0].train().to(memory_format=layout)
    updater = getattr(torch.optim, kind)(model.parameters(), fused=True, **settings)
    loss_of = torch.compile(model) if "compile" in contender else model

    def tensor(array):
        x = torch.from_numpy(array)
        return x.contiguous(memory_format=layout) if x.dim() == 4 else x

    def step(batch):
        updater.zero_grad()
        with torch.autocast("cpu", torch.bfloat16) if "autocast" in contender else nullcontext():
            loss = loss_of(*map(tensor, batch.values()))
        loss.backward()
        updater.step()
        return loss.item()

    return step


def run(contender, name, folder, options):
    """The median seconds of a step, the peak resident bytes, and the first results."""
    batch, optimizer = pickle.loads((folder / "job").read_bytes())
    step = make_step(contender, name, folder / "model.onnx", optimizer, options)
    first = [step(batch) for _ in range(3)]
    seconds = []
    while len(seconds) < 4 or (sum(seconds) < 3 and len(seconds) < 2000):
        start = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - start)
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return statistics.median(seconds), 1024 * int(status["VmHWM"].split()[0]), np.array(first)


def compare(name, folder, options):
    peers = ["onnxruntime"] if options.inference else ["torch"]
    in_new_process(export, name, folder, options)
    batch, _ = pickle.loads((folder / "job").read_bytes())
    # Which mode is the fastest depends on the processor.
    modes = {
        "channels_last": batch["x"].ndim == 4 and not options.inference,
        "autocast": options.bfloat16,
        "compile": options.compile,
    }
    for mode in filter(modes.get, modes):
        peers += [f"{peer}.{mode}" for peer in peers]
    contenders = ["benday", *peers]
    runs = {contender: [] for contender in contenders}
    for _ in range(options.rounds):
        for contender in contenders:
            with mock.patch.dict(os.environ, KEEP_PAGES if "torch" in contender else {}):
                runs[contender].append(in_new_process(run, contender, name, folder, options))
        contenders.reverse()

    ours = runs.pop("benday")
    tolerance = 0.1 if options.bfloat16 else 5e-3
    for contender, theirs in runs.items():
        expected = theirs[0][2]
        if np.abs(ours[0][2] - expected).max() > tolerance * np.abs(expected).max():
            sys.exit(f"{name}: {contender} gives {expected}, but Benday {ours[0][2]}")
    line = [f"{name:12}"]
    for column, (unit, scale) in enumerate([("ms", 1e3), ("MB", 1e-6)]):
        mine = np.array([each[column] for each in ours])
        series = {who: np.array([each[column] for each in runs[who]]) for who in runs}
        best = min(series, key=lambda who: np.median(series[who]))
        ratio = np.median(series[best] / mine if unit == "ms" else mine / series[best])
        line.append(f"{np.median(mine) * scale:.4g} {unit}")
        line.append(f"({best} {np.median(series[best]) * scale:.4g}, ratio {ratio:.2f})")
    print(*line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--compile", action="store_true", help="add torch.compile as a peer")
    parser.add_argument("--bfloat16", action="store_true", help="and add autocast as a peer")
    parser.add_argument("--inference", action="store_true", help="compare with ONNX Runtime")
    parser.add_argument("--memory-budget", type=int, metavar="BYTES")
    options = parser.parse_args()
    if unknown := set(options.names) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()}")
    if options.inference and (options.compile or options.bfloat16 or options.memory_budget):
        parser.error("--compile, --bfloat16 and --memory-budget are for training")
    for name in options.names:
        if options.inference and name.endswith("-lora"):
            print(f"{name:12} is for training")
            continue
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
