"""Terms that several families of methods share."""

import math

import torch
from torch import Tensor

from blacksmith.trainable.methods.base import Method


def doubly_smoothed(method: Method, logits: Tensor, labels: Tensor) -> Tensor:
    """Apply the run's label smoothing to a target that has `true_class_mass` on the label."""
    mass = method.settings.true_class_mass
    others = torch.full_like(logits, (1 - mass) / (logits.shape[1] - 1))
    return method.loss(logits, others.scatter(1, labels[:, None], mass))


def l1_normalized(gradient: Tensor) -> Tensor:
    """Divide by the whole batch's L1 norm, as the FastAT Benchmark does."""
    return gradient / gradient.abs().sum().clamp(min=torch.finfo(gradient.dtype).tiny)


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    """Return the batch's mean divergence, from logits, so that no probability underflows."""
    logs = torch.stack([first, second]).log_softmax(2)
    middle = logs.logsumexp(0) - math.log(2)
    return (logs.exp() * (logs - middle)).sum(2).mean()


def kl_divergences(first: Tensor, second: Tensor) -> Tensor:
    """Return KL(softmax first ‖ softmax second) of each image. Both get its gradient."""
    logs = first.log_softmax(1)
    return (logs.exp() * (logs - second.log_softmax(1))).sum(1)
