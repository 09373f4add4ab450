"""Exports small models with random weights at a fixed batch of 1, with both of PyTorch's exporters.

They are the input of dynamic_batch.py. This script needs torch, transformers and onnxscript, but not onnxscope.

    python benchmarks/export_at_batch_one.py FOLDER [NAME ...]
"""

import argparse
import copy
from pathlib import Path

import torch
import transformers
from torch import nn

WIDTH = 32
VOCABULARY = 100
ENCODER = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}


class FirstOutput(nn.Module):
    """A model of transformers that takes its inputs by position, and returns one tensor."""

    def __init__(self, model: nn.Module, *names: str, **fixed: bool) -> None:
        super().__init__()
        self.model = model
        self.names = names
        self.fixed = fixed

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True)), **self.fixed)[0]


class Cnn(nn.Module):
    """A classifier with a channel shuffle, a squeeze-and-excitation block and a view before its last layer."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.gate = nn.Linear(8, 8)
        self.head = nn.Linear(8 * 8 * 8, 10)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image)
        batch, channels, height, width = x.shape
        x = x.view(batch, 2, channels // 2, height, width).transpose(1, 2).reshape(batch, channels, height, width)
        x = x * self.gate(x.mean((2, 3))).sigmoid().view(batch, channels, 1, 1)
        return self.head(x.view(batch, -1))


class UNet(nn.Module):
    """A U-Net of two levels, with group normalization and an upsampling to a given size."""

    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.GroupNorm(2, 8), nn.SiLU())
        self.down = nn.Sequential(nn.Conv2d(8, 16, 3, 2, 1), nn.GroupNorm(4, 16), nn.SiLU())
        self.up = nn.Sequential(nn.Conv2d(24, 8, 3, padding=1), nn.PixelShuffle(2), nn.ConvTranspose2d(2, 2, 2, 2))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        skip = self.first(image)
        x = nn.functional.interpolate(self.down(skip), size=skip.shape[2:], mode="bilinear")
        return self.up(torch.cat([x, skip], 1))


class Recurrent(nn.Module):
    """A bidirectional LSTM of two layers and a GRU, whose initial states are zeros."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, 16)
        self.lstm = nn.LSTM(16, 8, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(16, 8, batch_first=True)
        self.head = nn.Linear(8, 5)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        sequence, _ = self.lstm(self.embedding(tokens))
        _, state = self.gru(sequence)
        return self.head(state[-1])


class Translator(nn.Module):
    """nn.Transformer, which merges the batch with the heads and with the sequence."""

    def __init__(self) -> None:
        super().__init__()
        self.transformer = nn.Transformer(WIDTH, 4, 1, 1, 64, batch_first=True)

    def forward(self, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        mask = nn.Transformer.generate_square_subsequent_mask(target.shape[1])
        return self.transformer(source, target, tgt_mask=mask, tgt_is_causal=True)


def architectures() -> dict[str, tuple[nn.Module, dict[str, torch.Tensor]]]:
    """Each model with its inputs."""
    image = torch.randn(1, 3, 16, 16)
    tokens = torch.randint(VOCABULARY, (1, 12))
    text = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    vit = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=16, patch_size=4, **ENCODER))
    bert = transformers.BertModel(transformers.BertConfig(vocab_size=VOCABULARY, **ENCODER))
    llama = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=VOCABULARY, num_key_value_heads=2, **ENCODER)
    )
    swin = transformers.SwinModel(
        transformers.SwinConfig(
            image_size=16,
            patch_size=2,
            embed_dim=8,
            depths=[2, 1],
            num_heads=[2, 2],
            window_size=4,
            attn_implementation="eager",
        )
    )
    return {
        "cnn": (Cnn(), {"image": image}),
        "unet": (UNet(), {"image": image}),
        "lstm": (Recurrent(), {"tokens": tokens}),
        "transformer": (Translator(), {"source": torch.randn(1, 7, WIDTH), "target": torch.randn(1, 5, WIDTH)}),
        "vit": (FirstOutput(vit, "pixel_values"), {"pixel_values": image}),
        "bert": (FirstOutput(bert, *text), text),
        "llama": (FirstOutput(llama, *text, use_cache=False), text),
        "swin": (FirstOutput(swin, "pixel_values"), {"pixel_values": image}),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the architectures to export; all by default")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    for name, (model, inputs) in architectures().items():
        if arguments.names and name not in arguments.names:
            continue
        for exporter in ("torchscript", "dynamo"):
            path = arguments.folder / f"{name}-{exporter}.onnx"
            torch.onnx.export(
                copy.deepcopy(model).eval(),  # Tracing leaves tensors in some modules' attributes.
                tuple(inputs.values()),
                path,
                input_names=list(inputs),
                output_names=["output"],
                dynamo=exporter == "dynamo",
                external_data=False,
                verbose=False,
            )
            print(path, flush=True)


if __name__ == "__main__":
    main()
