"""Times two trainers that share all the cores, beside the same two one after the other."""

import argparse
import multiprocessing
import pickle
import statistics
import tempfile
import time
from pathlib import Path

import peers


def train(folder, steps, barrier, spans):
    options = argparse.Namespace(inference=False, threads=None, memory_budget=None, bfloat16=False)
    batch, optimizer = pickle.loads((folder / "job").read_bytes())
    step = peers.make_step("benday", "", folder / "model.onnx", optimizer, options)
    step(batch)
    barrier.wait()
    start = time.monotonic()
    for _ in range(steps):
        step(batch)
    spans.put((start, time.monotonic()))


def seconds_for(trainers, folder, steps):
    context = multiprocessing.get_context("spawn")
    barrier, spans = context.Barrier(trainers), context.Queue()
    processes = [
        context.Process(target=train, args=(folder, steps, barrier, spans)) for _ in range(trainers)
    ]
    for process in processes:
        process.start()
    starts, ends = zip(*(spans.get(timeout=600) for _ in processes), strict=True)
    for process in processes:
        process.join()
    return max(ends) - min(starts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["attention", "bert-mini", "resnet18"])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    for name in options.names:
        with tempfile.TemporaryDirectory() as path:
            folder = Path(path)
            peers.in_new_process(peers.export, name, folder, argparse.Namespace(inference=False))
            steps = max(2, round(2 / seconds_for(1, folder, 2)))  # About a second's worth.
            ratios = [
                seconds_for(2, folder, steps) / (2 * seconds_for(1, folder, steps))
                for _ in range(options.rounds)
            ]
        print(f"{name:10} {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
