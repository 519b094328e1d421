"""GAT: guided adversarial training."""

from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative, Positive, Whole
from blacksmith.trainable.methods.base import Batch
from blacksmith.trainable.methods.parts.guided import Guided, GuidedSettings
from blacksmith.trainable.methods.registry import register_method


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
        settings = self.settings
        boost = round(0.86 * self.epochs) if settings.boost_epoch is None else settings.boost_epoch
        self.weight = settings.guide_weight * (settings.boost_factor if epoch >= boost else 1)

    def distance(self, clean: Tensor, attacked: Tensor) -> Tensor:
        return (clean.softmax(1) - attacked.softmax(1)).square().sum(1).mean()

    def guide(self, batch: Batch) -> Tensor:
        # In the benchmark, the model is still in eval mode from the last validation.
        return self.forward(batch.images, train=batch.number > 0 or batch.epoch == 0)

    def unguided_loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.loss(logits.softmax(1) if self.settings.double_softmax else logits, labels)
