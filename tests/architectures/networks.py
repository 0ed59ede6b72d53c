"""Tiny networks of well-known architectures. Each function gives one and a batch for it."""

import torch
import transformers as hf
from torch import nn

BATCH, WORDS = 3, 40
SIZES = {
    "hidden_size": 16,
    "num_attention_heads": 4,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
}
TOKENS = {"vocab_size": WORDS, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SEQ2SEQ = {
    "d_model": 16,
    "use_cache": False,
    "decoder_start_token_id": 1,
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 24}.items()
    },
    **TOKENS,
}


def words(length=6):
    return torch.randint(3, WORDS, (BATCH, length))


def text():
    mask = torch.ones(BATCH, 6, dtype=torch.long)
    mask[1, 4:] = 0
    return {"input_ids": words(), "attention_mask": mask}


def pictures(side):
    return {"pixel_values": torch.randn(BATCH, 3, side, side)}


def mlp():
    layers = nn.Linear(5, 8), nn.GELU(), nn.LayerNorm(8), nn.Linear(8, 4)
    return nn.Sequential(*layers), {"input": torch.randn(BATCH, 5)}


def bert():
    config = hf.BertConfig(max_position_embeddings=8, **SIZES, **TOKENS)
    return hf.BertForMaskedLM(config), text()


def classifier():
    """Large enough for the layers of its last keys and values to move to the queries."""
    sizes = SIZES | {"hidden_size": 256, "num_hidden_layers": 2}
    mask = torch.arange(48) < torch.tensor([[48], [9], [30]])
    inputs = {"input_ids": words(48), "attention_mask": mask.long()}
    return hf.BertForSequenceClassification(hf.BertConfig(**sizes, **TOKENS)), inputs


def llama():
    config = hf.LlamaConfig(num_key_value_heads=2, use_cache=False, **SIZES, **TOKENS)
    return hf.LlamaForCausalLM(config), text()


def t5():
    sizes = {"d_model": 16, "d_kv": 4, "d_ff": 24, "num_layers": 1, "num_heads": 2}
    config = hf.T5Config(use_cache=False, attn_implementation="eager", **sizes, **TOKENS)
    return hf.T5ForConditionalGeneration(config), text() | {"decoder_input_ids": words(4)}


def bart():
    config = hf.BartConfig(max_position_embeddings=8, **SEQ2SEQ)
    return hf.BartForConditionalGeneration(config), text() | {"decoder_input_ids": words(4)}


def whisper():
    sizes = {"num_mel_bins": 5, "max_source_positions": 6, "max_target_positions": 8}
    network = hf.WhisperForConditionalGeneration(hf.WhisperConfig(**sizes, **SEQ2SEQ))
    network.model.encoder.embed_positions.requires_grad_(False)  # A table of sines.
    transcript = {f"decoder_{name}": tensor for name, tensor in text().items()}
    return network, {"input_features": torch.randn(BATCH, 5, 12)} | transcript


def wav2vec2():
    config = hf.Wav2Vec2Config(
        conv_dim=(6, 6),
        conv_kernel=(5, 3),
        conv_stride=(3, 2),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        **SIZES,
        **TOKENS,
    )
    return hf.Wav2Vec2ForCTC(config), {"input_values": torch.randn(BATCH, 50)}


def convnext():
    config = hf.ConvNextConfig(num_stages=2, hidden_sizes=[6, 8], depths=[1, 1], patch_size=2)
    return hf.ConvNextForImageClassification(config), pictures(8)


def mobilenet():
    config = hf.MobileNetV2Config(depth_multiplier=0.1, finegrained_output=False)
    return hf.MobileNetV2ForImageClassification(config), pictures(32)


def resnet():
    config = hf.ResNetConfig(
        embedding_size=32, hidden_sizes=[32, 48], depths=[1, 1], layer_type="basic"
    )
    return hf.ResNetForImageClassification(config), pictures(48)


def efficientnet():
    """Its last pool is far larger than the image."""
    sizes = {"width_coefficient": 0.25, "depth_coefficient": 0.1, "hidden_dim": 320}
    config = hf.EfficientNetConfig(drop_connect_rate=0, **sizes)
    return hf.EfficientNetForImageClassification(config), pictures(64)


def deberta():
    relative = {"relative_attention": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 16}
    config = hf.DebertaV2Config(share_att_key=True, **relative, **SIZES, **TOKENS)
    return hf.DebertaV2ForTokenClassification(config), text()


class Segmenter(nn.Module):
    """Resizes and pads between convolutions. Its widest activations are computed again."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 6, 3, padding=1, padding_mode="reflect"),
            nn.Upsample(scale_factor=2),
            nn.Conv2d(6, 24, 5, padding=6, dilation=3, groups=6),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.BatchNorm2d(24),
            nn.SiLU(),
            nn.Conv2d(24, 24, 3, padding=3, dilation=3, groups=24, padding_mode="replicate"),
            nn.Mish(),
            nn.AvgPool2d((32, 4)),
            nn.Conv2d(24, 2, 1),
        )

    def forward(self, pixel_values):
        return self.layers(pixel_values)


def segmenter():
    return Segmenter(), pictures(8)


class MessagePassing(nn.Module):
    """Expands its indices along the last axes, the first, and those between."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(5, 4), nn.Linear(4, 3)

    def forward(self, nodes, edges):
        x = self.first(nodes)
        rows = edges[:, :, None].expand(-1, -1, 4)
        x = x.scatter_add(1, rows.flip(1), x.gather(1, rows).tanh())
        x = x + x.gather(2, (edges[:1, :6, None] % 4).expand(x.shape))
        x = x * x.gather(2, (edges[0, :4] % 4).expand(x.shape))
        return self.second(x + x.gather(2, (edges[:, None, :4] % 4).expand(x.shape)))


def graph():
    inputs = {"nodes": torch.randn(BATCH, 6, 5), "edges": torch.randint(6, (BATCH, 9))}
    return MessagePassing(), inputs


def swin():
    sizes = {"embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2], "window_size": 2}
    config = hf.SwinConfig(image_size=8, patch_size=2, attn_implementation="eager", **sizes)
    return hf.SwinForImageClassification(config), pictures(8)


class Translator(nn.Module):
    def __init__(self):
        super().__init__()
        self.core = nn.Transformer(8, 2, 1, 1, 12, batch_first=True)
        self.query = nn.Parameter(torch.zeros(1, 1, 8))
        self.pool = nn.MultiheadAttention(8, 2, batch_first=True)
        self.register_buffer("future", nn.Transformer.generate_square_subsequent_mask(4))

    def forward(self, source, target):
        decoded = self.core(source, target, tgt_mask=self.future, tgt_is_causal=False)
        return self.pool(self.query.expand(source.shape[0], -1, -1), decoded, decoded)[0]


def transformer():
    return Translator(), {"source": torch.randn(BATCH, 5, 8), "target": torch.randn(BATCH, 4, 8)}


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 6)
        self.recurrence = nn.GRU(6, 5, num_layers=2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(10, 4)

    def forward(self, input_ids):
        return self.head(self.recurrence(self.embedding(input_ids))[0])


def gru():
    return Tagger(), {"input_ids": words()}


class Gated(nn.Module):
    """Its exports have sequences, and constants beside parameters whose names are lost."""

    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.tensor([0.48, 0.46, 0.41]).view(1, 3, 1, 1))
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.PReLU(), nn.GroupNorm(2, 8))
        self.norm = nn.LayerNorm(4, elementwise_affine=False)
        self.head = nn.Linear(4, 2)

    def forward(self, pixel_values):
        values, gates = self.stem(pixel_values - self.centre).split(4, dim=1)
        alibi = 2.0 ** (-2 * torch.arange(1.0, 5.0)).view(4, 1, 1)
        shifted = (values * gates.sigmoid() + alibi * gates).roll(1, dims=2)
        return self.head(self.norm(shifted))


def gated():
    return Gated(), pictures(4)
