"""The model under attack, and the one judge of whether an attack has succeeded."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from blacksmith.common.errors import InputError
from blacksmith.trainable.attacks.pass_sizes import Pass, PassSizes
from blacksmith.trainable.attacks.replayed_passes import ReplayedPasses
from blacksmith.trainable.models.network import weights_frozen
from blacksmith.trainable.runtime.exact import exact_fp32
from blacksmith.trainable.runtime.graphs import graphs_for
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.heap import freed_memory_kept
from blacksmith.trainable.runtime.watchdog import note_progress
from blacksmith.trainable.threat import ThreatModel

Objective = Callable[[Tensor, Tensor], Tensor]  # logits and labels to what an attack raises
_USUAL_SPREAD = 3.0  # the standard deviation of a confident model's logits; 1 attacks too weakly
_SATURATING_MARGIN = 16.0  # in logits: exp(−16) is about the spacing of fp32 numbers near 1
_FP16_LOGIT_GRADIENT = 64.0  # near the middle of the exponents that fp16 has


def summed_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the loss that PGD raises by default."""
    # Summed, so that an image's gradient does not depend on the size of its batch.
    return functional.cross_entropy(logits, labels, reduction="sum")


def rescaled_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return a loss that ignores the logits' scale, so no saturated softmax hides its gradient."""
    spread = logits.detach().std(1, keepdim=True).clamp_(min=1e-12)
    return summed_cross_entropy(_USUAL_SPREAD * logits / spread, labels)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the true class's logit less the largest other one."""
    others = logits.scatter(1, labels[:, None], -torch.inf)
    return logits.gather(1, labels[:, None])[:, 0] - others.amax(1)


def lead_over(logits: Tensor, pairs: Tensor) -> Tensor:
    """Return the true class's logit less the target's. `pairs` is N×2: label, target."""
    return logits.gather(1, pairs).diff(dim=1).neg()[:, 0]


def lost_lead(logits: Tensor, pairs: Tensor) -> Tensor:
    """Return the loss that a targeted attack raises."""
    return -lead_over(logits, pairs).sum()


def is_saturated(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether the true class's probability rounds to 1, which spoils the gradient."""
    return margin(logits, labels) > _SATURATING_MARGIN


def is_right(logits: Tensor, labels: Tensor) -> Tensor:
    """Return whether each image is classified correctly. A logit that is not finite is wrong."""
    return (logits.argmax(1) == labels) & logits.isfinite().all(1)


def check_pixels(images: Tensor) -> None:
    """Refuse images that were normalised or left as bytes, which would change what ε means."""
    if not (images.min() >= 0 and images.max() <= 1):
        low = float(images.min())
        high = float(images.max())
        raise InputError(f"pixels must be in [0, 1], but these run from {low:g} to {high:g}")


def places_of(mask: Tensor) -> Tensor:
    """Return where the mask is true. The host waits once here, but at each index by a mask."""
    return mask.nonzero()[:, 0]


class AttackedModel:
    """A model as attacks see it. They may search in 16 bits or on a faster copy. fp32 judges."""

    def __init__(
        self, model: nn.Module, hardware: Hardware, stand_in: nn.Module | None = None
    ) -> None:
        self.model = model
        self.hardware = hardware
        self.passes = 0  # an image's forward pass counts as one, and so does its backward pass
        self.sizes = PassSizes(hardware.device)
        self.replays: ReplayedPasses | None = None
        self._searched = model if stand_in is None else stand_in

    def in_fp32(self) -> "AttackedModel":
        """Return the same model, for a search that has no rounding of its own."""
        exact = AttackedModel(self.model, replace(self.hardware, precision="fp32"))
        exact.sizes, exact.replays = self.sizes, self.replays
        return exact

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        self.passes += len(images)
        return self._run("judged", lambda piece: (self.model(piece),), images)[0]

    @torch.no_grad()
    def searched_logits(self, points: Tensor) -> Tensor:
        """Return the logits as a search sees them. Only `still_correct` may judge by these."""
        self.passes += len(points)
        return self._run("searched", lambda piece: (self._searched_pass(piece),), points)[0]

    def classifies(self, images: Tensor, labels: Tensor) -> Tensor:
        if not len(images):
            return torch.zeros_like(labels, dtype=torch.bool)
        check_pixels(images)
        return is_right(self.logits(images), labels)

    def withstands(
        self, points: Tensor, images: Tensor, labels: Tensor, threat: ThreatModel
    ) -> Tensor:
        """Judge points from elsewhere. One that left the ball counts where it is projected to."""
        return self.classifies(threat.project(points.nan_to_num(), images), labels)

    def still_correct(self, points: Tensor, labels: Tensor, searched: Tensor) -> Tensor:
        """Judge by a search's logits, but let no image fall unless fp32 agrees."""
        held = is_right(searched, labels)
        if self.hardware.precision != "fp32" or self._searched is not self.model:
            suspects = places_of(~held)
            if len(suspects):
                held[suspects] = is_right(self.logits(points[suspects]), labels[suspects])
        return held

    def logits_and_gradient(
        self, points: Tensor, labels: Tensor, objective: Objective = summed_cross_entropy
    ) -> tuple[Tensor, Tensor]:
        """Return the logits at `points`, and the objective's gradient there."""
        self.passes += 2 * len(points)
        compute = partial(self._gradient_pass, objective)
        logits, gradient = self._run(objective, compute, points, labels)
        if self.hardware.precision == "fp16" and not gradient.isfinite().all():  # it overflowed
            return self.in_fp32().logits_and_gradient(points, labels, objective)
        return logits, gradient.nan_to_num_(nan=0.0)

    def _run(self, purpose: Hashable, compute: Pass, *rows: Tensor) -> tuple[Tensor, ...]:
        note_progress()
        if self.replays is not None:
            kind = purpose, self.hardware.precision, self._searched
            compute = partial(self.replays.run, kind, compute)
        return self.sizes.run(compute, *rows)

    def _searched_pass(self, points: Tensor) -> Tensor:
        with self.hardware.autocast():
            return self._searched(points).to(points.dtype)

    @torch.enable_grad()
    def _gradient_pass(
        self, objective: Objective, points: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        points = points.detach().requires_grad_()
        logits = self._searched_pass(points)
        if not logits.requires_grad:  # the model cuts the graph, as a conversion to bytes does
            return logits, torch.zeros_like(points)
        value = objective(logits, labels)
        if self.hardware.precision != "fp16":
            return logits.detach(), torch.autograd.grad(value, points)[0]
        # A confident image's gradient would underflow, so each image gets a scale of its own.
        (at_logits,) = torch.autograd.grad(value, logits)
        sizes = at_logits.abs().amax(1).clamp_(min=1e-30) / _FP16_LOGIT_GRADIENT
        (gradient,) = torch.autograd.grad(logits, points, at_logits / sizes[:, None])
        return logits.detach(), gradient * sizes.view(-1, 1, 1, 1)


def plain_copy(model: nn.Module) -> nn.Module:
    """Copy a model in the plain layout for others' attacks, whose `view` needs that."""
    plain = copy.deepcopy(model)
    plain.to(memory_format=torch.contiguous_format)
    plain.register_forward_hook(lambda *_: note_progress())
    return plain


@contextmanager
def under_attack(model: nn.Module, hardware: Hardware) -> Iterator[AttackedModel]:
    """Yield the model in eval mode with its weights frozen. It is left exactly as it was found."""
    modes = {module: module.training for module in model.modules()}
    try:
        with weights_frozen(model.eval()), exact_fp32(), freed_memory_kept(hardware.device):
            folded = with_norms_folded(model)
            attacked = AttackedModel(model, hardware, folded)
            if (graphs := graphs_for(hardware.device)) is None:
                yield attacked
                return
            attacked.replays = ReplayedPasses(graphs, [model, folded])
            with graphs.in_use(), closing(attacked.replays):
                yield attacked
    finally:
        for module, mode in modes.items():
            module.training = mode


def with_norms_folded(model: nn.Module) -> nn.Module:
    """Return a copy with BatchNorm folded in, or the model itself if nothing folds."""
    if not _foldable(model):
        return model
    folded = copy.deepcopy(model)
    for layers, place in _foldable(folded):
        layers[place] = fuse_conv_bn_eval(layers[place], layers[place + 1])  # type: ignore[type-var, arg-type]
        layers[place + 1] = nn.Identity()
    return folded


def _foldable(model: nn.Module) -> list[tuple[nn.Sequential, int]]:
    """Yield each sequence, with the place of a convolution in it that BatchNorm follows."""
    places = []
    # Exact types, since a subclass may run its layers in any way.
    for layers in model.modules():
        if type(layers) is not nn.Sequential:
            continue
        for place, (first, second) in enumerate(pairwise(layers)):
            is_pair = type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d
            if is_pair and second.track_running_stats:
                places.append((layers, place))
    return places
