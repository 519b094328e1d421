"""Methods that start each sample from a perturbation kept from its earlier epochs."""

import torch
from torch import Tensor
from torch.nn import functional

from trainable.methods.base import Batch, Method, MethodSettings
from trainable.methods.losses import doubly_smoothed, l1_normalized
from trainable.methods.memory import Memory
from trainable.methods.registry import register_method
from trainable.settings.blocks import Count, NonNegative, Positive, Share


class RememberedSettings(MethodSettings):
    step_ratio: Positive = 1.0
    consistency_weight: NonNegative = 10.0
    align: bool = False  # whether the memory moves with the crop and the flip


class RememberedStart(Method):
    def setup(self) -> None:
        self.starts = Memory.of_perturbations(self)

    def recall(self, batch: Batch) -> Tensor:
        return self.starts.read(batch).clamp_(-self.epsilon, self.epsilon)  # for an ε ramp

    def stepped(self, x: Tensor, delta: Tensor, gradient: Tensor) -> Tensor:
        """The perturbation after a signed step."""
        return self.ascend(x + delta, gradient, self.settings.step_ratio, around=x) - x


@register_method("fgsm_pgi")
class Pgi(RememberedStart):
    """FGSM-PGI: start from the momentum of each sample's earlier gradients."""

    citation = "Jia et al., ECCV 2022, arXiv 2207.08859"

    class Settings(RememberedSettings):
        history_decay: Share = 0.3
        reset_period: Count | None = None  # epochs; by default 40% of them

    def setup(self) -> None:
        super().setup()
        self.history = Memory.of_gradients(self)

    def start_epoch(self, epoch: int) -> None:
        if epoch % (self.settings.reset_period or max(2, round(0.4 * self.epochs))) == 0:
            self.starts.fill_with_signs(self)
            self.history.rows.zero_()

    def step(self, batch: Batch) -> None:
        delta = self.recall(batch)
        start = (batch.images + delta).clamp_(0, 1).requires_grad_()
        before = self.forward(start)
        gradient = self.gradient(self.loss(before, batch.labels), start, keep_graph=True)
        after = self.forward(self.attack_and_remember(batch, delta, gradient))
        consistency = self.settings.consistency_weight * functional.mse_loss(after, before)
        self.update(self.loss(after, batch.labels) + consistency)

    def attack_and_remember(self, batch: Batch, delta: Tensor, gradient: Tensor) -> Tensor:
        history = l1_normalized(gradient) + self.settings.history_decay * self.history.read(batch)
        self.history.write(batch, history)
        self.starts.write(batch, self.stepped(batch.images, delta, history))
        return batch.images + self.stepped(batch.images, delta, gradient)


@register_method("fgsm_pco")
class Pco(RememberedStart):
    """FGSM-PCO: train on a blend of the last and the new example, weighted by confidence."""

    citation = "Wang, Wang, Tian and Jin, ECCV 2024, arXiv 2407.12443"

    class Settings(RememberedSettings):
        true_class_mass: Share = 0.6
        amplification: Positive = 1.5  # of the new perturbation, in the blend

    def start_epoch(self, epoch: int) -> None:
        if epoch == 0:
            self.starts.fill_with_signs(self)

    def step(self, batch: Batch) -> None:
        x, y, delta = batch.images, batch.labels, self.recall(batch)
        start = (x + delta).requires_grad_()
        before = self.forward(start)
        gradient = self.gradient(doubly_smoothed(self, before, y), start, keep_graph=True)
        delta = self.stepped(x, delta, gradient)
        self.starts.write(batch, delta)
        confidence = before.softmax(1).gather(1, y[:, None]).view(-1, 1, 1, 1)
        blend = self.forward(torch.lerp(start, x + self.settings.amplification * delta, confidence))
        penalty = self.inconsistency(before, blend, self.forward(x + delta))
        self.update(doubly_smoothed(self, blend, y) + self.settings.consistency_weight * penalty)

    @staticmethod
    def inconsistency(before: Tensor, blend: Tensor, after: Tensor) -> Tensor:
        return (functional.mse_loss(after, before) - functional.mse_loss(after, blend)).abs()
