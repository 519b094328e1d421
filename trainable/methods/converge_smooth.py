"""ConvergeSmooth: keep the benign loss near its mean in the last epoch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from blacksmith.common.settings.blocks import NonNegative, Positive, Share, Whole
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.fgsm_pgi import Pgi
from blacksmith.trainable.methods.parts.losses import doubly_smoothed
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method
from blacksmith.trainable.training.settings import TrainingSettings

CITATION = "Zhao, Zhang, Kong and Yin, ICCV 2023"


class DriftSettings(MethodSettings):
    """The settings of the drift penalty."""

    true_class_mass: Share = 0.6
    drift_tolerance: NonNegative = 0.03
    drift_weight: NonNegative = 1.0
    drift_first_epoch: Whole = 2
    drift_last_epoch: Whole | None = None  # by default the last but one


def _window(settings: Any, epochs: int) -> range:
    last = epochs - 2 if settings.drift_last_epoch is None else settings.drift_last_epoch
    return range(max(1, settings.drift_first_epoch), min(last + 1, epochs))


class DriftPenalty(nn.Module):
    """Pulls a batch's benign loss towards the mean of the last epoch, once it has drifted."""

    totals: Tensor  # of this epoch: the benign loss, and the images

    def __init__(self, method: Method) -> None:
        super().__init__()
        self._settings = method.settings
        self._window = _window(method.settings, method.epochs)
        self.register_buffer("totals", method.zeros(2))

    @staticmethod
    def warnings(run: TrainingSettings) -> list[str]:
        idle = f"{run.method.name}: in {run.epochs} epochs, the drift penalty never applies"
        return [] if _window(run.method, run.epochs) else [idle]

    def start_epoch(self, epoch: int) -> None:
        self._last_mean = self.totals[0] / self.totals[1]  # NaN after no batches: no penalty then
        self._weight = self._settings.drift_weight if epoch in self._window else 0.0
        self.totals.zero_()

    def forward(self, benign_loss: Tensor, images: int) -> Tensor:
        self.totals[0] += benign_loss.detach() * images
        self.totals[1] += images
        drift = benign_loss.detach() - self._last_mean
        pull = torch.where(drift.abs() > self._settings.drift_tolerance, drift.sign(), 0)
        return self._weight * pull * benign_loss


@register_method("fgsm_rs_cs")
class RsCs(SingleStep):
    """FGSM-RS-CS: a random start, with a penalty on the drift of the loss between epochs."""

    citation = CITATION
    warnings = staticmethod(DriftPenalty.warnings)

    class Settings(StepSettings, DriftSettings):
        step_ratio: Positive = 1.0
        project: bool = False

    def setup(self) -> None:
        self.drift = DriftPenalty(self)

    def start_epoch(self, epoch: int) -> None:
        self.drift.start_epoch(epoch)

    def step(self, batch: Batch) -> None:
        attack = self.attack(batch)
        y = batch.labels
        loss = doubly_smoothed(self, self.forward(attack.end), y)
        benign = doubly_smoothed(self, self.forward(attack.start), y)
        self.update(loss + self.drift(benign, len(y)))


@register_method("fgsm_mep_cs")
class MepCs(Pgi):
    """FGSM-MEP-CS: FGSM-PGI's memory, with a penalty on the drift of the loss between epochs."""

    citation = CITATION
    warnings = staticmethod(DriftPenalty.warnings)

    class Settings(Pgi.Settings, DriftSettings):
        consistency_weight: NonNegative = 0.0

    def setup(self) -> None:
        super().setup()
        self.drift = DriftPenalty(self)

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self.drift.start_epoch(epoch)

    def step(self, batch: Batch) -> None:
        y = batch.labels
        delta = self.recall(batch)
        weight = self.settings.consistency_weight
        start = (batch.images + delta).requires_grad_()
        before = self.forward(start)
        gradient = self.gradient(doubly_smoothed(self, before, y), start, keep_graph=weight > 0)
        after = self.forward(self.attack_and_remember(batch, delta, gradient))
        benign = doubly_smoothed(self, self.forward(batch.images), y)
        consistency = weight * functional.mse_loss(after, before) if weight else 0
        self.update(doubly_smoothed(self, after, y) + consistency + self.drift(benign, len(y)))
