"""A decoder in the manner of LFM2's mixture of experts: convolutions take the place of attention in even layers."""

import numpy as np
import onnx

from language_models.genai import MICROSOFT, GenaiDecoder
from language_models.network import declare

TAPS = 3
EXPERTS = 4


class HybridDecoder(GenaiDecoder):
    def attention(self, layer: int, x: str, lengths: tuple[str, str]) -> str:
        if layer % 2:
            return super().attention(layer, x, lengths)
        hidden = self.sizes.hidden
        name = f"model.layers.{layer}.conv"
        channels = self.node("Transpose", self.projection(f"{name}.in_proj", x, hidden, hidden), perm=[0, 2, 1])
        self.scope = f"/model/layers.{layer}/conv"
        filters = self.weight(f"{name}.weight", self.weights.normal(name, hidden, 1, TAPS))
        mixed = f"{self.scope}/CausalConvWithState/output_0"
        inputs = (channels, filters, "", f"past.{layer}.conv")
        self.node_with_outputs("CausalConvWithState", inputs, [mixed, f"present.{layer}.conv"], domain=MICROSOFT)
        return self.projection(f"{name}.o_proj", self.node("Transpose", mixed, perm=[0, 2, 1]), hidden, hidden)

    def feed_forward(self, layer: int, x: str) -> str:
        sizes = self.sizes
        name = f"model.layers.{layer}.moe"
        scores = self.projection(f"{name}.router", x, sizes.hidden, EXPERTS)
        self.scope = f"/model/layers.{layer}/moe"
        scores = self.node("Reshape", scores, self.integers([-1, EXPERTS]))
        up = self.experts(f"{name}.gate_up_proj", sizes.hidden, 2 * sizes.intermediate)
        down = self.experts(f"{name}.down_proj", sizes.intermediate, sizes.hidden)
        options = {"k": 2, "normalize_routing_weights": 1, "activation_type": "swiglu", "swiglu_fusion": 1}
        return self.node("MoE", x, scores, up, "", down, domain=MICROSOFT, **options)

    def experts(self, name: str, inputs: int, outputs: int) -> str:
        matrices = [self.weights.matrix(f"{name}.{expert}", inputs, outputs).T for expert in range(EXPERTS)]
        return self.weight(f"{name}.weight", np.stack(matrices))

    def states(self, layer: int) -> list[tuple[onnx.ValueInfoProto, onnx.ValueInfoProto]]:
        if layer % 2:
            return super().states(layer)
        shape = ("batch_size", self.sizes.hidden, TAPS - 1)
        return [(declare(f"past.{layer}.conv", *shape), declare(f"present.{layer}.conv", *shape))]
