"""AAER: penalise the examples whose loss the attack has lowered."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method

_MOST_SHIFT = 100.0  # the FastAT Benchmark's cap, above which the term has no gradient


@register_method("rs_aaer")
class RsAaer(SingleStep):
    """RS-AAER: RS-FGSM with a penalty on examples whose loss the attack lowered."""

    citation = "Lin, Yu and Liu, NeurIPS 2023"
    smooth_attack = False
    takes_mixed_labels = True

    class Settings(StepSettings):
        only_with: ClassVar = {"loss_drop_weight": "loss_drop_gradient"}

        abnormal_weight: NonNegative = 1.0
        logit_shift_weight: NonNegative = 1.5
        loss_drop_weight: NonNegative = 2.5
        loss_drop_gradient: bool = False  # in the benchmark, that term is a constant

    def step(self, batch: Batch) -> None:
        attack = self.attack(batch)
        logits = self.forward(attack.end)
        penalty = self.penalty(attack.start_logits, logits, batch.labels)
        self.update(self.loss(logits, batch.labels) + penalty, average=False)
        with torch.no_grad():
            self.forward(attack.end)  # the benchmark's extra pass, which moves BatchNorm
        self.engine.update_average()

    def penalty(self, before: Tensor, after: Tensor, labels: Tensor) -> Tensor:
        settings = self.settings
        old, new = (functional.cross_entropy(z, labels, reduction="none") for z in (before, after))
        drops = old - (new if settings.loss_drop_gradient else new.detach())
        abnormal = drops > 0
        shifts = (after - before).square().sum(1)
        excess = _mean(shifts, abnormal) - _mean(shifts, ~abnormal).detach()
        terms = settings.loss_drop_weight * _mean(drops, abnormal)
        terms = terms + settings.logit_shift_weight * excess.clamp(0, _MOST_SHIFT)
        return settings.abnormal_weight * abnormal.to(after).mean() * terms * ~abnormal.all()


@register_method("n_aaer")
class NAaer(RsAaer):
    """N-AAER: N-FGSM with a penalty on examples whose loss the attack lowered."""

    class Settings(RsAaer.Settings):
        noise_ratio: NonNegative = 2.0
        step_ratio: Positive = 1.0
        project: bool = False
        logit_shift_weight: NonNegative = 0.15
        loss_drop_weight: NonNegative = 1.5


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    return (values * chosen).sum() / chosen.sum().clamp(min=1)
