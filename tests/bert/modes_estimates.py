"""Prints the simulator's estimates for BERT pretraining on 16 IPUs, beside published figures.

tools/python tests/bert/modes_estimates.py
"""

import collections
from dataclasses import dataclass

import popart
from benday.models import bert

REPLICAS = 4


@dataclass(frozen=True)
class Workload:
    config: bert.Config
    micro_batch: int
    accumulation: int
    published: float  # Sequences in a second.
    state: popart.TensorStorage  # Of Lamb. It is sharded over the replicas.

    def profile(self):
        model = bert.build(
            self.config,
            "pretraining",
            predicted="first",
            loss=True,
            batch_size=self.micro_batch,
            weights="zeros",
        )
        options = model.layout.session_options(accumulation=self.accumulation, replicas=REPLICAS)
        options.partialsTypeMatMuls = "half"
        location = options.optimizerStateTensorLocationSettings.location
        location.storage = self.state
        location.replicatedTensorSharding = popart.ReplicatedTensorSharding.On
        ipus = {"numIPUs": model.layout.ipus * REPLICAS, "ipuVersion": "ipu2", "tilesPerIPU": 1472}
        session = popart.TrainingSession(
            model,
            popart.DataFlow(1, {"loss": popart.AnchorReturnType("Sum")}),
            "loss",
            popart.Adam({"defaultLearningRate": (1e-3, False)}, mode=popart.AdamMode.Lamb),
            popart.DeviceManager().createIpuModelDevice(ipus),
            userOptions=options,
        )
        return session.profile()

    def throughput(self, report):
        return self.micro_batch * self.accumulation * REPLICAS / report.data["seconds"]


WORKLOADS = {
    # PaddleNLP's static_ipu BERT, whose run_pretrain.py has these layers and half partials.
    "BERT-base": Workload(
        bert.Config.graphcore(
            num_hidden_layers=12,
            mode="pipelined",
            encoder_start_ipu=1,
            layers_per_ipu=[4],
            projection_slices=5,
            available_memory_proportion=[0.28],
        ),
        micro_batch=32,
        accumulation=512,
        published=11_700,
        state=popart.TensorStorage.OnChip,
    ),
    # Graphcore's POD16 in MLPerf Training 1.1, in rows of full length.
    "BERT-large": Workload(
        bert.Config.graphcore(
            hidden_size=1024,
            num_attention_heads=16,
            num_hidden_layers=24,
            sequence_length=512,
            vocab_size=30912,
            mask_tokens=76,
            attention_probs_dropout_prob=0,
            mode="pipelined",
            encoder_start_ipu=0,
            layers_per_ipu=[3, 7, 7, 7],
            projection_slices=6,
            available_memory_proportion=[0.23],
        ),
        micro_batch=2,
        accumulation=192,
        published=763,
        state=popart.TensorStorage.OffChip,
    ),
}


def cycles_by_stage(report):
    """For one micro-batch, by stage and IPU."""
    spans = collections.defaultdict(list)
    for span in report.data["timeline"]:
        if span["stage"] >= 0:
            spans[span["stage"], span["device"]].append(span)
    hertz = report.data["clock_hertz"]
    return {
        place: hertz * sum(s["seconds"] for s in each) / len({s["part"] for s in each})
        for place, each in sorted(spans.items())
    }


def main():
    for name, workload in WORKLOADS.items():
        report = workload.profile()
        rate = workload.throughput(report)
        print(
            f"{name}: {rate:,.0f} sequences/s, against {workload.published:,} published "
            f"({rate / workload.published - 1:+.0%})\n\n{report}\n\nCycles for a micro-batch"
        )
        for (stage, ipu), cycles in cycles_by_stage(report).items():
            print(f"  stage {stage} on IPU {ipu}  {cycles:>12,.0f}")
        print()


if __name__ == "__main__":
    main()
