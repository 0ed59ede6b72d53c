"""Measures Benday's own steps on the workloads of peers.py, each in a fresh process.

shares     the time in products and convolutions, and their rate beside the FMA peak
memory     the plan's peak beside what the process gains
threads    a step on all threads beside one on a single thread
compiling  the time to load a model, and to plan its step
"""

import argparse
import json
import math
import os
import pickle
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import peers

import benday


def read_job(folder):
    return pickle.loads((folder / "job").read_bytes())


def load(folder, options, job=None):
    batch, (kind, settings) = job or read_job(folder)
    trainer = benday.Trainer(
        folder / "model.onnx",
        loss="result",
        optimizer=getattr(benday.optim, kind)(**settings),
        train=peers.trained_weights(options.name),
        threads=options.threads,
        memory_budget=options.memory_budget,
    )
    return trainer, batch


def fma_peak(options):
    command = [options.fma_peak, "--benchmark_format=json", "--benchmark_min_time=0.2s"]
    runs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["benchmarks"]
    return runs[-1]["flops"] / runs[-1]["threads"] * options.threads


def product_flops(a, b, result):
    """The three shapes name each size twice, however transposed, and a shared batch once more."""
    batch = min(math.prod(a[:-2]), math.prod(b[:-2]))
    return 2 * math.sqrt(math.prod(a + b + result) / batch)


def attention_flops(shapes, is_gradient):
    """Two products, or four for the gradient. Recomputing the probabilities earns nothing."""
    packed = len(shapes[0]) == 5
    queries = math.prod(shapes[0]) // (3 if packed else 1)
    keys = shapes[0 if packed else 1][1]
    return (4 if is_gradient else 2) * 2 * queries * keys


def shapes_in(types):
    return [json.loads(shape) for shape in re.findall(r"\w+(\[[\d,]*\])", types)]


def flops(step):
    """Of the products or the convolution in one call; 0 for any other op."""
    shapes = shapes_in(step["types"])
    if "matmul" in step["op"]:
        result = shapes_in(step["types"].split("->")[1])[0]  # An update also gives a scalar.
        return product_flops(shapes[0], shapes[1], result)
    if step["op"].endswith(("linear_cross_entropy", "stored_output_layer")):
        return 4 * shapes[0][0] * math.prod(shapes[1])
    if "attention" in step["op"]:
        return attention_flops(shapes, step["op"].endswith("grad"))
    places = {"conv": (2, 1), "conv_input_grad": (0, 1), "conv_filter_grad": (1, 2)}
    if step["op"] not in places:
        return 0
    result, filters = (shapes[place] for place in places[step["op"]])
    return 2 * math.prod(result) * math.prod(filters[1:])


def shares(folder, options):
    trainer, batch = load(folder, options)
    rounds = []
    for _ in range(options.rounds):
        before = fma_peak(options)
        steps = trainer.profile(batch).data["steps"]
        peak = (before + fma_peak(options)) / 2
        total = sum(step["seconds"] for step in steps)
        products = [step for step in steps if flops(step)]
        figures = [peak / 1e9]
        for some in (products, [step for step in products if "attention" not in step["op"]]):
            seconds = sum(step["seconds"] for step in some)
            rate = sum(flops(step) * step["calls"] for step in some) / seconds
            figures += [seconds / total, rate / peak]
        rounds.append(figures)
    return (
        "peak {:.0f} GFLOP/s; products take {:.1%} of the step at {:.1%} of the peak; "
        "without attention, {:.1%} at {:.1%}"
    ).format(*map(statistics.median, zip(*rounds, strict=True)))


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def memory(folder, options):
    job = read_job(folder)  # The batch is the caller's.
    before = resident_bytes()
    trainer, batch = load(folder, options, job)
    planned = trainer.plan(batch).peak_bytes
    for _ in range(2):
        trainer.step(batch)
    gained = resident_bytes() - before
    return f"planned {planned / 1e6:.1f} MB, gained {gained / 1e6:.1f} MB"


def threads(folder, options):
    single, batch = load(folder, argparse.Namespace(**{**vars(options), "threads": 1}))
    team = load(folder, options)[0]

    def timed(trainer):
        start = time.perf_counter()
        trainer.step(batch)
        return time.perf_counter() - start

    ratios = [timed(single) / timed(team) for _ in range(options.rounds + 1)][1:]
    return f"{options.threads} threads give {statistics.median(ratios):.2f} times one"


def compiling(folder, options):
    seconds = []
    for _ in range(options.rounds):
        start = time.perf_counter()
        trainer, batch = load(folder, options)
        loaded = time.perf_counter()
        trainer.plan(batch)
        seconds.append((loaded - start, time.perf_counter() - loaded))
        del trainer
    return "loads in {:.3f} s, and plans in {:.3f} s".format(
        *map(statistics.median, zip(*seconds, strict=True))
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    measures = {measure.__name__: measure for measure in (shares, memory, threads, compiling)}
    parser.add_argument("measure", choices=measures)
    parser.add_argument(
        "names", nargs="*", help=f"{', '.join(peers.WORKLOADS)} or bert-LAYERSxWIDTH"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--memory-budget", type=int, metavar="BYTES")
    parser.add_argument("--fma-peak", default="tests/benchmarks/fma_peak", metavar="PATH")
    options = parser.parse_intermixed_args(namespace=argparse.Namespace(inference=False))
    for name in options.names or peers.WORKLOADS:
        options.name = name
        with tempfile.TemporaryDirectory() as folder:
            peers.in_new_process(peers.export, name, Path(folder), options)
            line = peers.in_new_process(measures[options.measure], Path(folder), options)
        print(f"{name:10} {line}", flush=True)


if __name__ == "__main__":
    main()
