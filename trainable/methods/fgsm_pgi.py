"""FGSM-PGI: prior-guided initialisation."""

from torch import Tensor
from torch.nn import functional

from blacksmith.common.settings.blocks import Count, Share
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.losses import l1_normalized
from blacksmith.trainable.methods.parts.memory import Memory
from blacksmith.trainable.methods.parts.remembered_start import RememberedSettings, RememberedStart
from blacksmith.trainable.methods.registry import register_method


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
