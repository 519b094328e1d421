"""FGSM-UAP and its variants: starts from universal perturbations, which many samples share."""

from collections import OrderedDict

import torch
from torch import Tensor, nn
from torch.nn import functional

from blacksmith.common.settings.blocks import Count, NonNegative, Positive, Share
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.parts.losses import l1_normalized
from blacksmith.trainable.methods.registry import register_method
from blacksmith.trainable.training.optimizers import AdamW, ParameterGroup
from blacksmith.trainable.training.schedules import ScheduleSettings


@register_method("fgsm_uap")
class Uap(Method):
    """FGSM-UAP: start from one universal perturbation."""

    citation = "Pan, Li and Yao, AAAI 2024"
    priors: Tensor  # each pixel −1, 0 or 1, in units of the priors' radius
    history: Tensor
    takes_mixed_labels = True

    class Settings(MethodSettings):
        step_ratio: Positive = 1.0
        consistency_weight: NonNegative = 10.0
        history_decay: Share = 0.3
        consistency_in_priors: bool = True  # in the benchmark, that term's gradient moves them too

    def slot_count(self) -> int:
        return 1

    def route(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the images that the priors are added to, and each one's slot."""
        return batch.images, torch.zeros_like(batch.indices)

    @property
    def prior_radius(self) -> float:
        return self.epsilon  # from the clean image, any larger one is projected to this

    def setup(self) -> None:
        for name in ("priors", "history"):
            self.register_buffer(name, self.zeros(self.slot_count(), *self.engine.image_shape))

    def start_epoch(self, epoch: int) -> None:
        if epoch == 0:
            self.priors = self.noise(self.priors, 1).sign()

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        settings = self.settings
        base, slots = self.route(batch)
        start = self.project(base + self.prior_radius * self.priors[slots], x).requires_grad_()
        before = self.forward(start)
        gradient = self.gradient(self.loss(before, y), start, keep_graph=True)
        after = self.forward(self.ascend(start, gradient, settings.step_ratio, around=x))
        loss = self.loss(after, y) + settings.consistency_weight * functional.mse_loss(
            after, before
        )
        leak = self.update(loss, wrt=start if settings.consistency_in_priors else None)
        self.move_priors(slots, l1_normalized(gradient if leak is None else gradient + leak))

    def move_priors(self, slots: Tensor, gradients: Tensor) -> None:
        every_slot = torch.arange(len(self.priors), device=slots.device)
        members = (slots == every_slot[:, None]).to(gradients)
        counts = members.sum(1).view(-1, 1, 1, 1)
        means = (members @ gradients.flatten(1)).view_as(self.history) / counts.clamp(min=1)
        history = means + self.settings.history_decay * self.history
        self.history = torch.where(counts > 0, history, self.history)
        moved = (self.priors + history.sign()).clamp(-1, 1)
        self.priors = torch.where(counts > 0, moved, self.priors)


@register_method("fgsm_cuap")
class ClassUap(Uap):
    """FGSM-CUAP: start from a universal perturbation of the sample's class."""

    takes_mixed_labels = False

    def slot_count(self) -> int:
        return self.engine.classes

    def route(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return batch.images, batch.labels


@register_method("fgsm_fuap")
class FeatureUap(Uap):
    """FGSM-FUAP: a small router picks a universal perturbation by the sample's features."""

    class Settings(Uap.Settings):
        prior_ratio: Positive = 1.25
        prior_count: Count = 50
        router_lr: Positive = 1e-3

    def slot_count(self) -> int:
        return self.settings.prior_count

    @property
    def prior_radius(self) -> float:
        return self.settings.prior_ratio * self.epsilon

    def setup(self) -> None:
        super().setup()
        with torch.no_grad():
            width = self.features(self.zeros(2, *self.engine.image_shape), train=False)[0].numel()
        layers = OrderedDict[str, nn.Module]()
        layers["hidden"] = nn.Linear(width, self.slot_count())
        layers["relu"] = nn.ReLU()
        layers["out"] = nn.Linear(self.slot_count(), self.engine.classes)
        self.router = nn.Sequential(layers).to(self.priors)
        adam = AdamW(lr=self.settings.router_lr, weight_decay=0)
        self.engine.groups["router"] = ParameterGroup(
            self.router.parameters(), adam, ScheduleSettings(name="constant")
        )

    def route(self, batch: Batch) -> tuple[Tensor, Tensor]:
        base = self.random_start(batch.images, 1.0)
        with torch.no_grad():
            features = self.features(base).flatten(1)
        hidden, relu, out = self.router
        scores = hidden(features)
        self.update(self.loss(out(relu(scores)), batch.labels), group="router", average=False)
        return base, scores.argmax(1)
