"""MultiGrad: a single step on which several gradients agree."""

from typing import Self

import torch
from pydantic import model_validator

from blacksmith.common.settings.blocks import Count, Positive, key_error
from blacksmith.trainable.methods.base import Batch, Method, MethodSettings
from blacksmith.trainable.methods.registry import register_method


@register_method("multi_grad")
class MultiGrad(Method):
    """MultiGrad: a pixel moves only where the gradients from several random starts agree."""

    citation = "Golgooni, Saberi, Eskandar and Rohban, 2021, arXiv 2103.15476"
    takes_mixed_labels = True

    class Settings(MethodSettings):
        noise_ratio: Positive = 1.0
        step_ratio: Positive = 2.0  # every value from 1 up gives the same step
        votes: Count = 3
        agreement: Count | None = None  # the votes that a pixel needs; by default all

        @model_validator(mode="after")
        def _refuse_unreachable_agreement(self) -> Self:
            if (self.agreement or 0) > self.votes:
                raise key_error("agreement", f"is more than the {self.votes} votes")
            return self

    def step(self, batch: Batch) -> None:
        x, y = batch.images, batch.labels
        settings = self.settings
        tally = torch.zeros_like(x)
        for _ in range(settings.votes):
            start = self.random_start(x, settings.noise_ratio)
            tally += self.loss_gradient(start, y, smoothed=False).sign()
        least = 2 * (settings.agreement or settings.votes) - settings.votes
        end = self.ascend(
            x, tally.masked_fill_(tally.abs() < least, 0), settings.step_ratio, around=x
        )
        self.update(self.loss(self.forward(end), y))
