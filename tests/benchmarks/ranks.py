"""Times one rank against several, for Benday and for PyTorch's DistributedDataParallel.

Each rank has one thread, a core and a batch of its own. Every run is a fresh job, and the runs take
turns. The comparison is refused unless both compute the same first losses.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers

WARM_STEPS = 3


def benday_step(_name, folder, optimizer, options):
    import benday

    kind, settings = optimizer
    return benday.Trainer(
        folder / "model.onnx",
        loss="result",
        optimizer=getattr(benday.optim, kind)(**settings),
        threads=1,
        distributed=True,
        shard_optimizer=options.shard_optimizer,
    ).step


def torch_step(name, folder, optimizer, options):
    import peer_workloads
    import torch
    from torch import distributed

    torch.set_num_threads(1)
    rank, ranks = (int(os.environ[f"OMPI_COMM_WORLD_{key}"]) for key in ("RANK", "SIZE"))
    model = peer_workloads.build(name)[0].train()
    if ranks > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = (folder / "rendezvous").as_uri()
        distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=ranks)
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    kind, settings = optimizer
    updater = getattr(torch.optim, kind)(model.parameters(), fused=True, **settings)

    def step(batch):
        updater.zero_grad()
        loss = model(*map(torch.from_numpy, batch.values()))
        loss.backward()
        updater.step()
        loss = loss.detach()
        if ranks > 1:
            distributed.all_reduce(loss)
        return loss.item() / ranks

    return step


CONTENDERS = {"benday": benday_step, "torch": torch_step}


def be_a_rank(options):
    contender, folder = options.rank_of[0], Path(options.rank_of[1])
    batch, optimizer = pickle.loads((folder / "job").read_bytes())
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    if rank > 0:  # Other tokens, so that the ranks touch other rows of the embeddings.
        batch["x"] = np.random.default_rng(rank).integers(batch["x"].max(), size=batch["x"].shape)
    step = CONTENDERS[contender](options.name, folder, optimizer, options)
    losses = [step(batch) for _ in range(WARM_STEPS)]
    seconds = []
    for _ in range(options.steps):
        start = time.perf_counter()
        step(batch)
        seconds.append(time.perf_counter() - start)
    if rank == 0:
        result = {"losses": losses, "rate": len(batch["x"]) / statistics.median(seconds)}
        (folder / "result").write_text(json.dumps(result))


def run_job(contender, ranks, folder):
    """The first losses, and the samples per second of all ranks."""
    (folder / "rendezvous").unlink(missing_ok=True)
    mpirun = ["mpirun", "--allow-run-as-root", "--bind-to", "core", "-n", str(ranks)]
    program = [sys.executable, __file__, *sys.argv[1:], "--rank-of", contender, folder]
    subprocess.run([*mpirun, *program], check=True)
    result = json.loads((folder / "result").read_text())
    return result["losses"], ranks * result["rate"]


def compare(folder, options):
    peers.in_new_process(peers.export, options.name, folder, argparse.Namespace(inference=False))
    turns = [(contender, ranks) for contender in CONTENDERS for ranks in (1, options.ranks)]
    losses, rates = {}, {turn: [] for turn in turns}
    for _ in range(options.rounds):
        for turn in turns:
            losses[turn], rate = run_job(*turn, folder)
            rates[turn].append(rate)
        turns.reverse()
    for ranks in (1, options.ranks):
        ours, theirs = losses["benday", ranks], losses["torch", ranks]
        if not np.allclose(ours, theirs, rtol=5e-3):
            sys.exit(f"on {ranks} ranks PyTorch gives {theirs}, but Benday {ours}")
    for contender in CONTENDERS:
        one, several = (np.array(rates[contender, ranks]) for ranks in (1, options.ranks))
        ratios = several / one
        print(
            f"{contender:7} 1 rank {np.median(one):.4g} samples/s, {options.ranks} ranks "
            f"{np.median(several):.4g}: {np.median(ratios):.2f} times "
            f"({ratios.min():.2f} to {ratios.max():.2f})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="bert-mini", choices=["bert-mini", "bert-base"])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=20, help="timed in each run")
    parser.add_argument("--shard-optimizer", action="store_true", help="for Benday")
    parser.add_argument("--rank-of", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.ranks < 2:
        parser.error("--ranks must be at least 2")
    if options.rank_of:
        be_a_rank(options)
        return
    with tempfile.TemporaryDirectory() as folder:
        compare(Path(folder), options)


if __name__ == "__main__":
    main()
