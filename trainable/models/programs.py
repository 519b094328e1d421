"""Models that come with their own code: TorchScript and torch.export files, and users' modules."""

import io
import math
import warnings
import zipfile
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from blacksmith.common.errors import InputError
from blacksmith.common.words import last_line
from blacksmith.trainable.models.settings import Normalization

Forward = Callable[[Tensor], Any]
_CONVOLUTION_ARGUMENTS = 13
_NOISE = 0.02  # of the logits' spread: more than rounding explains


class Program(nn.Module):
    """Takes pixels in [0,1], and gives the logits of a model that we did not build.

    The model is held as a function, so nothing here changes its mode, device or memory layout.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        forward: Forward,
        normalization: Normalization | None = None,
        gives_probabilities: bool = False,
    ) -> None:
        super().__init__()
        self._forward = lambda images: forward(images)
        self.gives_probabilities = gives_probabilities
        statistics = normalization or Normalization(mean=(0.0,), std=(1.0,))
        self.register_buffer("mean", torch.tensor(statistics.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(statistics.std).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        output = self._forward(((pixels - self.mean) / self.std).contiguous())
        if self.gives_probabilities:  # a second softmax over them would flatten every gradient
            return output.clamp(min=torch.finfo(output.dtype).tiny).log()
        return output


def load_program(content: bytes, device: torch.device) -> Forward:
    """Load a TorchScript or torch.export file, in eval mode and with its weights frozen."""
    try:
        names = {name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(content)).namelist()}
    except zipfile.BadZipFile:
        names = set()
    if not names & {"constants.pkl", "archive_format"}:
        raise InputError(
            "it is not a whole TorchScript or torch.export file. If it holds weights alone, name "
            "their architecture, as in `blacksmith evaluate resnet18 model.pretrained=FILE`"
        )
    try:
        with warnings.catch_warnings(action="ignore"):  # TorchScript is deprecated
            if "constants.pkl" in names:
                script = torch.jit.load(io.BytesIO(content), map_location=device)
                _forbid_tf32(script)
                return _frozen(script.eval().float())
            exported = move_to_device_pass(torch.export.load(io.BytesIO(content)), device)
            return _for_any_batch(_frozen(exported.module()), *_batch_limits(exported))
    except Exception as error:  # each of the two readers raises many kinds
        raise InputError(f"PyTorch cannot load it: {_last_line(error)}") from None


@torch.no_grad()
def checked_output(model: nn.Module, images: Tensor) -> Tensor:
    """Return the model's output, unless an attack on that model would give a meaningless figure."""
    few = images[: (len(images) + 1) // 2]
    try:
        output, again, of_few = model(images), model(images), model(few)
    except Exception as error:  # the model's own code may raise anything
        shape = "×".join(map(str, images.shape))
        raise InputError(f"the model fails on images of {shape}: {_last_line(error)}") from error
    if not isinstance(output, Tensor):
        raise InputError(f"the model gives a {type(output).__name__}, not a tensor of logits")
    if output.ndim != 2 or len(output) != len(images) or output.shape[1] < 2:
        raise InputError(
            f"the model gives {tuple(output.shape)} for {len(images)} images, and not a logit for "
            "each of 2 classes or more"
        )
    if not output.is_floating_point() or not output.isfinite().all():
        raise InputError("the model's logits are not finite real numbers")
    if fault := unrepeatability(output, again, of_few):
        raise InputError(
            f"the model's logits change {fault}. Save it in eval mode. These attacks do not "
            "apply to a model that is random by design"
        )
    return output


def unrepeatability(logits: Tensor, again: Tensor, of_first_few: Tensor) -> str | None:
    """Say how a model's logits for the same images change, or return None if they do not."""
    tolerance = _NOISE * float(logits.std(1).mean())
    for other, fault in (
        (again, "from call to call"),
        (of_first_few, "with the rest of the batch"),
    ):
        if (other - logits[: len(other)]).abs().max() > tolerance:
            return fault
    return None


def are_probabilities(output: Tensor) -> bool:
    """Return whether a model ends in a softmax."""
    return bool((output >= 0).all() and ((output.sum(1) - 1).abs() < 1e-3).all())


def _forbid_tf32(script: Any) -> None:
    # A trace stores `allow_tf32` as the last argument of each convolution, beyond any switch.
    for module in script.modules():
        for method in module._c._method_names():
            graph = module._c._get_method(method).graph
            for node in graph.findAllNodes("aten::_convolution"):
                if node.inputsSize() == _CONVOLUTION_ARGUMENTS:
                    forbidden = graph.insertConstant(False)
                    forbidden.node().moveBefore(node)
                    node.replaceInput(_CONVOLUTION_ARGUMENTS - 1, forbidden)


def _frozen(module: nn.Module) -> nn.Module:
    for weight in module.parameters():
        weight.requires_grad_(False)
    return module


def _batch_limits(exported: Any) -> tuple[int, float]:
    """Return the fewest and the most images that an exported program takes, often the same."""
    name = exported.graph_signature.user_inputs[0]
    given = next(node for node in exported.graph.nodes if node.name == name)
    batch = given.meta["val"].shape[0]
    if isinstance(batch, int):
        return batch, batch
    limits = exported.range_constraints[batch.node.expr]
    return int(limits.lower), float(limits.upper)


def _for_any_batch(forward: Forward, fewest: int, most: float) -> Forward:
    def padded(images: Tensor) -> Any:
        if len(images) >= fewest:
            return forward(images)
        padding = images.new_zeros(fewest - len(images), *images.shape[1:])
        return forward(torch.cat([images, padding]))[: len(images)]

    def in_pieces(images: Tensor) -> Any:
        if math.isinf(most) or len(images) <= most:
            return padded(images)
        return torch.cat([padded(piece) for piece in images.split(int(most))])

    return in_pieces


def _last_line(error: Exception) -> str:
    return last_line(error) or type(error).__name__
