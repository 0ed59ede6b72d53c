"""Pretrains a tiny BERT on simulated IPUs, as a program for PopART does.

It learns a made-up language, in which each sentence repeats one word. Under mpirun, the processes
share the replicas.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from popart_bert_model import Array, Bert, Config

import popart
import popdist
import popdist.popart

ACCUMULATION = 8
BATCHES_PER_STEP = 5
CLS, MASK, FIRST_WORD = 1, 2, 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--phased", action="store_true", help="in phases, not in a pipeline")
    parser.add_argument("--steps", type=int, default=20, help="of five updates each (20)")
    parser.add_argument("--lr", type=float, default=0.02, help="the first learning rate (0.02)")
    parser.add_argument("--replicas", type=int, default=2, help="without mpirun (2)")
    parser.add_argument("--resume", type=Path, help="a checkpoint to take the weights from")
    parser.add_argument("--out", type=Path, default=Path("bert"), help="the folder to write")
    parser.add_argument("--export", type=Path, help="only compile, and write this executable")
    parser.add_argument("--executable", type=Path, help="what --export wrote")
    return parser.parse_args()


def draw(config: Config, count: int, random: np.random.Generator) -> dict[str, Array]:
    """Pairs of sentences. The label tells whether the two have the same word."""
    size = config.length - 1
    is_second = np.arange(size) >= size // 2
    words = random.integers(FIRST_WORD, config.vocabulary, (count, 2))
    words[::2, 1] = words[::2, 0]
    text = words[:, is_second.astype(int)]
    order = np.argsort(random.random((count, size)))  # The first are masked.
    tokens, positions = np.take_along_axis(text, order, 1), 1 + order
    labels = tokens[:, : config.masked].copy()
    tokens[:, : config.masked] = MASK
    arrays = {
        "tokens": np.insert(tokens, config.masked, CLS, 1),
        "positions": np.insert(positions, config.masked, 0, 1),
        "segments": np.insert(is_second[order], config.masked, 0, 1),
        "masked_end": np.full(count, config.masked),
        "sequence_end": np.full(count, config.length),
        "token_labels": labels,
        "pair_labels": words[:, 0] == words[:, 1],
    }
    return {id: np.ascontiguousarray(array, np.uint32) for id, array in arrays.items()}


def session_options(config: Config, replicas: int) -> popart.SessionOptions:
    options = popart.SessionOptions()
    options.enableGradientAccumulation, options.accumulationFactor = True, ACCUMULATION
    options.enableReplicatedGraphs, options.replicatedGraphCount = replicas > 1, replicas
    if popdist.isPopdistEnvSet():
        popdist.popart.configureSessionOptions(options)
    options.accumulationAndReplicationReductionType = popart.ReductionType.Mean
    options.enableStochasticRounding = True
    options.partialsTypeMatMuls = "half"
    off_chip = [options.optimizerStateTensorLocationSettings]
    off_chip[0].location.replicatedTensorSharding = popart.ReplicatedTensorSharding.On
    if config.phased:
        options.virtualGraphMode = popart.VirtualGraphMode.ExecutionPhases
        options.executionPhaseSettings.phases = config.phases
        options.batchSerializationSettings.factor = 2
        off_chip += [options.weightTensorLocationSettings, options.activationTensorLocationSettings]
    else:
        options.virtualGraphMode = popart.VirtualGraphMode.Manual
        options.enablePipelining = True
        options.autoRecomputation = popart.RecomputationType.Pipeline
    for settings in off_chip:
        settings.location.storage = popart.TensorStorage.OffChip
    return options


def lamb(model: Bert, rate: float) -> popart.Adam:
    values = {"defaultLearningRate": (rate, False), "lossScaling": (128.0, True)}
    optimizer = popart.Adam(values, mode=popart.AdamMode.LambNoBias)
    for id in model.weights:
        is_bias = id.endswith(("/B", "/Beta"))
        own = {"weightDecay": (0.0 if is_bias or id.endswith("/Gamma") else 0.01, True)}
        optimizer.insertSpecific(id, own | {"maxWeightNorm": (0.0 if is_bias else 10.0, True)})
    return optimizer


def read_weights(checkpoint: Path) -> dict[str, Array]:
    state = tuple(popart.reservedOptimizerStatePrefixes())
    stored = onnx.load(checkpoint).graph.initializer
    return {
        each.name: onnx.numpy_helper.to_array(each)
        for each in stored
        if not each.name.startswith(state)
    }


def main() -> None:
    args = parse_arguments()
    config = Config(args.phased)
    model = Bert(config, read_weights(args.resume) if args.resume else {})
    options = session_options(config, args.replicas)
    measures = [model.token_loss, model.pair_loss, model.token_accuracy]
    ipus = 1 << (config.ipus * options.replicatedGraphCount - 1).bit_length()
    session = popart.TrainingSession(
        fnModel=model.builder.getModelProto(),
        dataFlow=popart.DataFlow(BATCHES_PER_STEP, measures, popart.AnchorReturnType("Sum")),
        loss=model.loss,
        optimizer=lamb(model, args.lr),
        deviceInfo=popart.DeviceManager().acquireAvailableDevice(ipus),
        userOptions=options,
    )
    if args.export:
        session.compileAndExport(args.export)
        return
    if args.executable:
        session.loadExecutable(args.executable)
    session.prepareDevice()
    session.weightsFromHost()
    session.setRandomSeed(0)
    anchors = session.initAnchorArrays()

    random = np.random.default_rng(popdist.getInstanceIndex())
    parts = BATCHES_PER_STEP * ACCUMULATION * options.replicatedGraphCount
    is_first = popdist.getInstanceIndex() == 0
    for step in range(args.steps):
        session.updateOptimizerFromHost(lamb(model, args.lr * (1 - step / args.steps)))
        session.run(popart.PyStepIO(draw(config, parts * config.rows, random), anchors))
        tokens, pairs, right = (anchors[id].sum(dtype=float) / parts for id in measures)
        if is_first:
            share = right / (config.rows * config.masked)
            print(f"step {step}: losses {tokens:.3f} and {pairs:.3f}, {share:.1%} of tokens right")
    if is_first:
        args.out.mkdir(parents=True, exist_ok=True)
        session.modelToHost(args.out / "model.onnx")


if __name__ == "__main__":
    main()
