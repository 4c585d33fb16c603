"""Writes tests/fixtures/onnx: small files from PyTorch's own exporters, with PyTorch's outputs.

Run it in an environment with torch, onnx and onnxscript.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

FOLDER = Path(__file__).parent.parent / "tests" / "fixtures" / "onnx"
SAMPLES = 3
IMAGE = (3, 10, 10)


class Wired(nn.Module):
    """Layers joined by a function of the input and the layers."""

    def __init__(self, wiring: Callable[..., Any], *layers: nn.Module) -> None:
        super().__init__()
        self.wiring, self.layers = wiring, nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> Any:
        return self.wiring(x, *self.layers)


def conv_block(inputs: int, outputs: int, size: int = 3, **options: Any) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, **options), nn.BatchNorm2d(outputs))


def mlp() -> nn.Module:
    return nn.Sequential(
        *(nn.BatchNorm1d(6), nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ELU(0.5), nn.Dropout()),
        *(nn.Linear(8, 8, bias=False), nn.SELU(), nn.BatchNorm1d(8), nn.Linear(8, 8), nn.PReLU(8)),
        *(nn.Linear(8, 3), nn.Softmax(1)),
    )


def conv_view() -> nn.Module:
    def wiring(x: Any, features: Any, head: Any) -> Any:
        x = features(x)
        return head(x.view(x.size(0), -1))

    features = nn.Sequential(
        *(conv_block(3, 4, padding=1), nn.ReLU6(), nn.MaxPool2d(3, 2, ceil_mode=True)),
        *(nn.Conv2d(4, 4, 2, groups=2), nn.LeakyReLU(0.1), nn.BatchNorm2d(4), nn.AvgPool2d(2)),
    )
    return Wired(wiring, features, nn.Sequential(nn.Linear(16, 5), nn.BatchNorm1d(5)))


def conv1d() -> nn.Module:
    return nn.Sequential(
        *(nn.ConstantPad1d((4, 0), 0), nn.Conv1d(4, 6, 3, dilation=2), nn.BatchNorm1d(6)),
        *(nn.Tanh(), nn.MaxPool1d(2), nn.BatchNorm1d(6), nn.AdaptiveAvgPool1d(1), nn.Flatten()),
        nn.Linear(6, 2),
    )


def decoder() -> nn.Module:
    return nn.Sequential(
        *(nn.Linear(5, 36), nn.BatchNorm1d(36), nn.ReLU(), nn.Unflatten(1, (4, 3, 3))),
        *(nn.ConvTranspose2d(4, 6, 3, 2, 1, output_padding=1, groups=2), nn.BatchNorm2d(6)),
        *(nn.SiLU(), nn.Upsample(scale_factor=2, mode="bilinear"), conv_block(6, 2, 1)),
        nn.Sigmoid(),
    )


def branches() -> nn.Module:
    """A residual add, a squeeze-and-excite gate, a split, a concatenation and two outputs."""

    def wiring(x: Any, stem: Any, body: Any, gate: Any, joined: Any, head: Any) -> Any:
        x = functional.hardswish(stem(x))
        x = (x + body(x)).relu()
        weights = functional.hardsigmoid(gate(x.mean((2, 3))))
        left, right = (x * weights.view(x.size(0), -1, 1, 1).expand_as(x)).chunk(2, 1)
        right = functional.interpolate(functional.max_pool2d(right, 2), scale_factor=2)
        x = joined(torch.cat([right, left], 1))
        return head(x.amax((2, 3))), x[:, 0, 0, ::2]

    joined = nn.Sequential(nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1))
    body = conv_block(4, 4, padding=1, groups=4)
    return Wired(wiring, conv_block(3, 4), body, nn.Linear(4, 4), joined, nn.Linear(4, 2))


def per_step() -> nn.Module:
    """BatchNorm1d on rows that merge the batch with time."""

    def wiring(x: Any, block: Any, head: Any) -> Any:
        return head(block(x.reshape(-1, 4)).reshape(x.size(0), 7, -1))

    block = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.ReLU())
    return Wired(wiring, block, nn.Linear(6, 2))


def lstm() -> nn.Module:
    def wiring(x: Any, dense: Any, norm: Any, recurrent: Any, head: Any) -> Any:
        x = norm(dense(x).transpose(1, 2)).transpose(1, 2).relu()
        return head(recurrent(x)[0][:, -1])

    head = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2))
    return Wired(wiring, nn.Linear(4, 6), nn.BatchNorm1d(6), nn.LSTM(6, 5, batch_first=True), head)


# Both exporters fold some BNs themselves unless told not to.
SCRIPT = {"dynamo": False, "do_constant_folding": False, "dynamic_axes": {"x": {0: "n"}}}
DYNAMO = {"dynamo": True, "optimize": False, "dynamic_shapes": ({0: "n"},), "external_data": False}
FIXTURES: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...], dict[str, Any]]] = {
    "mlp": (mlp, (6,), SCRIPT),
    "mlp_opset7": (mlp, (6,), SCRIPT | {"opset_version": 7}),
    "mlp_dynamo": (mlp, (6,), DYNAMO),
    "conv_view": (conv_view, IMAGE, SCRIPT),
    "conv_view_opset10": (conv_view, IMAGE, SCRIPT | {"opset_version": 10}),
    "conv_view_fixed_batch": (conv_view, IMAGE, {"dynamo": False}),
    "conv_view_external": (conv_view, IMAGE, DYNAMO | {"external_data": True}),
    "conv1d": (conv1d, (4, 12), SCRIPT | {"dynamic_axes": {"x": {0: "n", 2: "length"}}}),
    "decoder": (decoder, (5,), SCRIPT),
    "decoder_dynamo": (decoder, (5,), DYNAMO | {"optimize": True}),
    "branches": (branches, IMAGE, SCRIPT),
    "branches_dynamo": (branches, IMAGE, DYNAMO),
    "per_step": (per_step, (7, 4), SCRIPT),
    "lstm": (lstm, (7, 4), SCRIPT),
    "lstm_dynamo": (lstm, (7, 4), DYNAMO | {"optimize": True}),
}


def randomise_batch_norms(model: nn.Module) -> None:
    """A fresh BN is nearly the identity and would hide every error."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.weight.data.uniform_(0.5, 1.5)[::2] *= -1
            layer.bias.data.normal_(0, 0.5)
            layer.running_mean.normal_(0, 0.3)
            layer.running_var.uniform_(0.3, 2)


def strip_provenance(path: Path) -> None:
    """The exporters record stack traces, with local paths."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    values = (*graph.input, *graph.output, *graph.value_info, *graph.initializer)
    for message in (model, graph, *graph.node, *values):
        message.ClearField("doc_string")
        message.ClearField("metadata_props")
    path.write_bytes(model.SerializeToString())


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name, (build, shape, options) in FIXTURES.items():
        torch.manual_seed(0)
        model, x = build().eval(), torch.randn(SAMPLES, *shape)
        randomise_batch_norms(model)
        with torch.no_grad():
            outputs = model(x)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        names = [f"y{index}" for index in range(len(outputs))]
        path = FOLDER / f"{name}.onnx"
        ports = {"input_names": ["x"], "output_names": names}
        torch.onnx.export(model, (x[:2],), path, verbose=False, **ports, **options)
        strip_provenance(path)
        recorded = {key: y.numpy() for key, y in zip(names, outputs, strict=True)}
        np.savez(path.with_suffix(".npz"), x=x.numpy(), **recorded)


if __name__ == "__main__":
    main()
