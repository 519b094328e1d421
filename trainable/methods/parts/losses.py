"""Terms that several families of methods share."""

import math

import torch
from torch import Tensor

from trainable.methods.base import Method


def doubly_smoothed(method: Method, logits: Tensor, labels: Tensor) -> Tensor:
    """The run's label smoothing, on top of a target with `true_class_mass` on the label."""
    mass = method.settings.true_class_mass
    others = torch.full_like(logits, (1 - mass) / (logits.shape[1] - 1))
    return method.loss(logits, others.scatter(1, labels[:, None], mass))


def l1_normalized(gradient: Tensor) -> Tensor:
    """By the whole batch's norm, as in the FastAT Benchmark."""
    return gradient / gradient.abs().sum().clamp(min=torch.finfo(gradient.dtype).tiny)


def jensen_shannon(first: Tensor, second: Tensor) -> Tensor:
    """The batch mean, from logits, so that no probability underflows."""
    logs = torch.stack([first, second]).log_softmax(2)
    middle = logs.logsumexp(0) - math.log(2)
    return (logs.exp() * (logs - middle)).sum(2).mean()


def kl_divergences(first: Tensor, second: Tensor) -> Tensor:
    """KL(softmax first ‖ softmax second) of each image. The gradient flows through both."""
    logs = first.log_softmax(1)
    return (logs.exp() * (logs - second.log_softmax(1))).sum(1)
