"""AWP: adversarial weight perturbation, around PGD training and around TRADES."""

from torch import Tensor

from blacksmith.common.settings.blocks import Positive, Whole
from blacksmith.trainable.methods.base import BOTH_NORMS, Batch
from blacksmith.trainable.methods.parts.layers import layer_weights, relative_to
from blacksmith.trainable.methods.parts.multi_step import MultiStep, MultiStepSettings
from blacksmith.trainable.methods.registry import register_method
from blacksmith.trainable.methods.trades import Trades
from blacksmith.trainable.training.settings import TrainingSettings


class Awp(MultiStep):
    """Takes the objective's gradient at nearby weights where the objective is higher."""

    citation = "Wu, Xia and Wang, NeurIPS 2020, arXiv 2004.05884"
    norms = BOTH_NORMS
    warmup_share = 0.0  # of the epochs, unless `awp_first_epoch` is stated
    takes_mixed_labels = True

    @classmethod
    def first_epoch(cls, run: TrainingSettings) -> int:
        stated = run.method.awp_first_epoch
        return round(cls.warmup_share * run.epochs) if stated is None else stated

    @classmethod
    def warnings(cls, run: TrainingSettings) -> list[str]:
        if cls.first_epoch(run) < run.epochs:
            return []
        return [f"{run.method.name} never perturbs its weights: awp_first_epoch is past the end"]

    def setup(self) -> None:
        self.weights = layer_weights(self.engine.network)

    def perturbing_objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        return self.objective(batch, attacked)

    def train_on(self, batch: Batch, attacked: Tensor) -> None:
        engine = self.engine
        if batch.epoch < self.first_epoch(engine.settings):
            super().train_on(batch, attacked)
            return
        with engine.running_statistics_kept():
            gradients = engine.gradients(self.perturbing_objective(batch, attacked), self.weights)
        changes = [
            relative_to(weight, gradient, self.settings.awp_size)
            for weight, gradient in zip(self.weights, gradients, strict=True)
        ]
        engine.move(self.weights, changes)
        self.update(self.objective(batch, attacked), average=False)
        engine.move(self.weights, changes, sign=-1)
        engine.update_average()


@register_method("at_awp")
class AtAwp(Awp):
    """AT-AWP: PGD training, with each update taken at adversarially perturbed weights."""

    class Settings(MultiStepSettings):
        awp_size: Positive = 0.01  # γ: the change of each layer, over its norm
        awp_first_epoch: Whole = 0

    def attack(self, batch: Batch, steps: int) -> Tensor:
        return self.pgd(
            batch, steps, self.settings.step_ratio or (15 / 128 if self.is_l2 else 0.25)
        )

    def objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        return self.loss(self.forward(attacked), batch.labels)


@register_method("trades_awp")
class TradesAwp(Awp, Trades):
    """TRADES-AWP: TRADES, with each update taken at adversarially perturbed weights."""

    linf_step_ratio = 0.25
    warmup_share = 9 / 200

    class Settings(Trades.Settings):
        awp_size: Positive = 0.005
        awp_first_epoch: Whole | None = None

    def perturbing_objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        clean = self.forward(batch.images)
        return self.trades_loss(batch, clean, clean, self.forward(attacked))

    def objective(self, batch: Batch, attacked: Tensor) -> Tensor:
        # AWP's authors make these passes in another order than TRADES's do.
        adversarial = self.forward(attacked)
        second = self.forward(batch.images)
        return self.trades_loss(batch, self.forward(batch.images), second, adversarial)
