"""Blacksmith: a mix of Hammering and Forging, for vision transformers."""

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import NonNegative, Positive
from blacksmith.trainable.methods.base import EVERY_NORM, Batch
from blacksmith.trainable.methods.parts.forge_rate import ForgeRate
from blacksmith.trainable.methods.parts.single_step import SingleStep, StepSettings
from blacksmith.trainable.methods.registry import register_method
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.own_network import VIT_NEEDS
from blacksmith.trainable.models.vit import lower_half
from blacksmith.trainable.training.optimizers import ParameterGroup
from blacksmith.trainable.training.schedules import Schedule

# Forging does not update the upper half, so the guard must leave it batches to learn from.
_GUARDED_SHARES = (0.0, 0.5)


@register_method("blacksmith")
class Blacksmith(SingleStep):
    """Each batch takes FGSM through a whole ViT, or PGD-2 through its lower half."""

    citation = "Salmani et al., 2023, arXiv 2310.18975"
    smooth_attack = False
    norms = EVERY_NORM
    takes_mixed_labels = True

    class Settings(StepSettings):
        noise_ratio: NonNegative = 0.0
        step_ratio: Positive = 1.0
        forge_rate: ForgeRate = ForgeRate()
        # Drives Forging. By default the trapezoid under `cyclic`, and otherwise `schedule`.
        forge_schedule: Schedule | None = None

    @classmethod
    def check_network(cls, network: Network, name: str) -> None:
        if network.depth is None:
            raise InputError(
                f"model: Blacksmith cannot train {name}. It needs a ViT whose head reads a class "
                "token, such as small_vit or timm's vit_* and deit* models. "
                f"{VIT_NEEDS}"
            )

    @property
    def guard_shares(self) -> tuple[float, float] | None:
        return _GUARDED_SHARES if self.engine.settings.guard else None

    def setup(self) -> None:
        run = self.engine.settings
        network = self.engine.network
        self.engine.groups["forge"] = ParameterGroup(
            lower_half(network.body), run.optimizer, self.settings.forge_schedule, run.grad_clip
        )
        # The head reads only the class token, and it takes one more block to carry the lower
        # half's patch tokens into it.
        self.attack_depth = len(network.body.blocks) // 2 + 1

    def start_epoch(self, epoch: int) -> None:
        self.forge_rate = self.settings.forge_rate.in_epoch(epoch, self.epochs)
        self.forged_batches = self.zeros()

    def step(self, batch: Batch) -> None:
        if self.coin() < self.forge_rate:
            self.forge(batch)
        else:
            super().step(batch)  # Hammering

    def stronger_step(self, batch: Batch) -> None:
        if batch.number == 0:
            self.forge_rate = (1 + self.forge_rate) / 2  # half as much Hammering
        self.step(batch)

    def guarded_step(self, batch: Batch) -> None:
        self.forge(batch)

    def forge(self, batch: Batch) -> None:
        self.forged_batches += 1
        settings = self.settings
        v = self.pgd(
            batch,
            steps=2,
            step_ratio=settings.step_ratio / 2,
            noise_ratio=settings.noise_ratio,
            project=settings.project,
            depth=self.attack_depth,
        )
        self.update(self.loss(self.forward(v), batch.labels), group="forge")

    def report(self) -> dict[str, float]:
        if self.guard_shares:
            return {"forge_rate": float(self.forged_batches) / self.engine.clock.batches}
        return {"forge_rate": self.forge_rate}


@register_method("blacksmith_rs")
class BlacksmithRs(Blacksmith):
    """Blacksmith with RS-FGSM's random start and step."""

    class Settings(Blacksmith.Settings):
        noise_ratio: NonNegative = 1.0
        step_ratio: Positive = 1.25
