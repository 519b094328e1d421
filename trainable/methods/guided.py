"""Methods that train on the clean image, and pull the attacked output towards the clean one."""

import torch
from torch import Tensor

from trainable.methods.base import Batch, Method, MethodSettings
from trainable.methods.registry import register_method
from trainable.settings.blocks import NonNegative, Positive, Whole


class GuidedSettings(MethodSettings):
    noise_ratio: NonNegative = 0.5  # each pixel starts at plus or minus this
    step_ratio: Positive = 1.0


class Guided(Method):
    """Odd batches are attacked with the distance too, and even ones without."""

    attack_in_train_mode = True
    weight: float  # of the distance, in this epoch

    def distance(self, clean: Tensor, attacked: Tensor) -> Tensor:
        raise NotImplementedError

    def guide(self, batch: Batch) -> Tensor:
        return self.forward(batch.images)

    def unguided_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.loss(logits, labels)

    def step(self, batch: Batch) -> None:
        x, y, own = batch.images, batch.labels, self.settings
        with torch.no_grad():
            guide = self.guide(batch)  # on even batches too, since it moves BatchNorm
        start = x.sub(self.noise(x, 1).sign(), alpha=own.noise_ratio * self.epsilon).clamp_(0, 1)
        logits = self.forward(
            start.requires_grad_(), train=self.attack_in_train_mode, input_only=True
        )
        if batch.number % 2:
            aim = self.loss(logits, y) + self.weight * self.distance(guide, logits)
        else:
            aim = self.unguided_loss(logits, y)
        attacked = self.forward(
            self.ascend(start, self.gradient(aim, start), own.step_ratio, around=x)
        )
        clean = self.forward(x)
        self.update(self.loss(clean, y) + self.weight * self.distance(clean, attacked))


@register_method("gat")
class Gat(Guided):
    """GAT: guided by the distance between clean and attacked probabilities."""

    citation = "Sriramanan, Addepalli, Baburaj and Babu, NeurIPS 2020"
    attack_in_train_mode = False

    class Settings(GuidedSettings):
        guide_weight: NonNegative = 10.0
        boost_factor: Positive = 4.0
        boost_epoch: Whole | None = None  # by default after 86% of the epochs
        double_softmax: bool = True  # the benchmark attacks even batches through two softmaxes

    def start_epoch(self, epoch: int) -> None:
        own = self.settings
        boost = round(0.86 * self.epochs) if own.boost_epoch is None else own.boost_epoch
        self.weight = own.guide_weight * (own.boost_factor if epoch >= boost else 1)

    def distance(self, clean: Tensor, attacked: Tensor) -> Tensor:
        return (clean.softmax(1) - attacked.softmax(1)).square().sum(1).mean()

    def guide(self, batch: Batch) -> Tensor:
        # In the benchmark, the model is still in eval mode from the last validation.
        return self.forward(batch.images, train=batch.number > 0 or batch.epoch == 0)

    def unguided_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.loss(logits.softmax(1) if self.settings.double_softmax else logits, labels)


@register_method("nu_at")
class NuAt(Guided):
    """NuAT: guided by the nuclear norm of the change in a batch's logits."""

    citation = "Sriramanan, Addepalli, Baburaj and Babu, NeurIPS 2021"

    class Settings(GuidedSettings):
        nuclear_weight: NonNegative = 4.0  # rises from 0 towards this

    def start_epoch(self, epoch: int) -> None:
        self.weight = self.settings.nuclear_weight * epoch / self.epochs

    def distance(self, clean: Tensor, attacked: Tensor) -> Tensor:
        # An SVD raises on NaN, and a diverged run must end as diverged, not as failed.
        return torch.linalg.svdvals((clean - attacked).nan_to_num(0, 0, 0)).sum() / len(clean)
