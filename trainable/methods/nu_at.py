"""NuAT: nuclear-norm adversarial training."""

import torch
from torch import Tensor

from blacksmith.common.settings.blocks import NonNegative
from blacksmith.trainable.methods.parts.guided import Guided, GuidedSettings
from blacksmith.trainable.methods.registry import register_method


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
