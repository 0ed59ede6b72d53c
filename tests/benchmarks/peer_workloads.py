"""The PyTorch models that docs/performance.md gives figures for. Each maps a batch to its loss."""

import re

import torch
from torch import nn
from torch.nn import functional

ADAMW = "AdamW", {"lr": 1e-4, "weight_decay": 0.01}
MOMENTUM = "SGD", {"lr": 0.01, "momentum": 0.9}


class WithLoss(nn.Module):
    """Gives the scores themselves if there are no labels."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, labels=None):
        result = self.network(x)
        scores = result if torch.is_tensor(result) else result.logits
        return scores if labels is None else functional.cross_entropy(scores, labels)


class WithMask(WithLoss):
    def forward(self, x, mask, labels=None):
        scores = self.network(x, attention_mask=mask).logits
        return scores if labels is None else functional.cross_entropy(scores, labels)


class AttentionBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.project, self.merge = nn.Linear(768, 3 * 768), nn.Linear(768, 768)
        self.norm = nn.LayerNorm(768)

    def forward(self, x):
        heads = self.project(x).unflatten(-1, (3, 12, 64)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
        return self.norm(x + self.merge(mixed)).abs().sum() / 10


def labelled(network, x, classes, optimizer):
    return WithLoss(network), {"x": x, "labels": torch.randint(classes, x.shape[:1])}, optimizer


def mlp():
    layers = nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, 10)
    return labelled(nn.Sequential(*layers), torch.randn(32, 64), 10, ADAMW)


def attention():
    return AttentionBlock(), {"x": torch.randn(1, 128, 768) / 50}, MOMENTUM


def bert(depth, width):
    import transformers

    config = transformers.BertConfig(hidden_size=width, intermediate_size=4 * width)
    config.num_hidden_layers, config.num_attention_heads = depth, width // 64
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0.0
    network = transformers.BertForSequenceClassification(config)
    return labelled(network, torch.randint(config.vocab_size, (8, 128)), 2, ADAMW)


def ragged(network):
    lengths = torch.linspace(16, 128, 16).round()
    batch = {
        "x": torch.randint(network.config.vocab_size, (16, 128)),
        "mask": (torch.arange(128) < lengths[:, None]).long(),
        "labels": torch.randint(2, (16,)),
    }
    return WithMask(network), batch, ADAMW


def deberta():
    import transformers

    config = transformers.DebertaV2Config(hidden_size=384, intermediate_size=1536, vocab_size=30522)
    config.num_hidden_layers = config.num_attention_heads = 6
    config.pooler_hidden_size, config.position_buckets = 384, 256
    config.relative_attention = config.share_att_key = True
    config.pos_att_type, config.position_biased_input = ["p2c", "c2p"], False
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = 0.0
    return ragged(transformers.DebertaV2ForSequenceClassification(config))


def resnet18():
    import transformers

    config = transformers.ResNetConfig(depths=[2] * 4, layer_type="basic", num_labels=10)
    config.hidden_sizes = [64 << stage for stage in range(4)]
    network = transformers.ResNetForImageClassification(config)
    return labelled(network, torch.randn(8, 3, 224, 224), 10, MOMENTUM)


def mobilenet():
    import transformers

    config = transformers.MobileNetV2Config(num_labels=10, classifier_dropout_prob=0.0)
    network = transformers.MobileNetV2ForImageClassification(config)
    return labelled(
        network, torch.randn(8, 3, 224, 224), 10, ("SGD", {"lr": 1e-5, "momentum": 0.9})
    )


def convnext():
    import transformers

    network = transformers.ConvNextForImageClassification(
        transformers.ConvNextConfig(num_labels=10)
    )
    return labelled(network, torch.randn(4, 3, 224, 224), 10, ADAMW)


def efficientnet():
    import transformers

    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    config = transformers.EfficientNetConfig(dropout_rate=0.0, drop_connect_rate=0.0, **sizes)
    network = transformers.EfficientNetForImageClassification(config)
    return labelled(network, torch.randn(8, 3, 224, 224), 2, ADAMW)


def segformer():
    import transformers

    config = transformers.SegformerConfig(num_labels=20, drop_path_rate=0.0)
    config.classifier_dropout_prob = 0.0
    network = transformers.SegformerForSemanticSegmentation(config)
    batch = {"x": torch.randn(4, 3, 256, 256), "labels": torch.randint(20, (4, 64, 64))}
    return WithLoss(network), batch, ADAMW


def wav2vec2():
    import transformers

    rates = ["hidden_dropout", "activation_dropout", "attention_dropout", "layerdrop"]
    config = transformers.Wav2Vec2Config(
        num_hidden_layers=4, apply_spec_augment=False, **dict.fromkeys(rates, 0.0)
    )
    network = transformers.Wav2Vec2ForSequenceClassification(config)
    return labelled(network, torch.randn(2, 32000), 2, ADAMW)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(5000, 128), nn.Linear(128, 2)
        self.cells = nn.LSTM(128, 128, batch_first=True)

    def forward(self, x):
        return self.head(self.cells(self.words(x))[0][:, -1])


def lstm():
    return labelled(Recurrent(), torch.randint(5000, (32, 64)), 2, ADAMW)


def decoder_config():
    """SmolLM2-135M's sizes."""
    import transformers

    return transformers.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        eos_token_id=None,
    )


class WithLora(nn.Module):
    def __init__(self, decoder):
        import peft

        super().__init__()
        branches = peft.LoraConfig(
            r=16, lora_alpha=32, target_modules="all-linear", init_lora_weights=False
        )
        self.network = peft.get_peft_model(decoder, branches)

    def forward(self, x, mask, labels):
        return self.network(x, attention_mask=mask, labels=labels, use_cache=False).loss


def lora(shortest, unscored):
    import transformers

    config, places = decoder_config(), torch.arange(256)
    x = torch.randint(config.vocab_size, (4, 256))
    lengths = torch.linspace(shortest, 256, 4).round()[:, None]
    mask = places < lengths
    labels = x.where(mask & (places >= unscored * lengths), -100)
    batch = {"x": x, "mask": mask.long(), "labels": labels}
    return WithLora(transformers.LlamaForCausalLM(config)), batch, ADAMW


def build(name):
    """The model, a batch and the optimizer, the same each time."""
    torch.manual_seed(0)
    others = {"mlp": mlp, "attention": attention, "resnet18": resnet18}
    others |= {"bert-ragged": lambda: ragged(bert(6, 384)[0].network), "deberta": deberta}
    others |= {"efficientnet": efficientnet, "segformer": segformer, "wav2vec2": wav2vec2}
    others |= {"mobilenet": mobilenet, "convnext": convnext, "lstm": lstm}
    others |= {"llama-lora": lambda: lora(256, 0), "chat-lora": lambda: lora(32, 0.5)}
    sizes = {"bert-mini": (4, 256), "bert-base": (12, 768)}
    if custom := re.fullmatch(r"bert-(\d+)x(\d+)", name):
        sizes[name] = int(custom[1]), int(custom[2])
    model, batch, optimizer = bert(*sizes[name]) if name in sizes else others[name]()
    with torch.no_grad():  # Or the exporter would merge equal weights.
        for weight in model.parameters():
            weight.add_(torch.randn_like(weight), alpha=1e-3)
    return model, batch, optimizer
