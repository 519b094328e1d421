"""Training as both papers' code does it: a plain eager fp32 loop, fed by a DataLoader.

It is fair: attack passes compute no weight gradients, and nothing waits for the device.
"""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.run.settings import RunSettings


class Images(Dataset):
    def __init__(self, split: Labelled) -> None:
        self.split = split
        crop = transforms.RandomCrop(split.images.shape[1], padding=4)
        self.augment = transforms.Compose(
            [crop, transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        )

    def __len__(self) -> int:
        return len(self.split.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, np.int64]:
        return self.augment(Image.fromarray(self.split.images[index])), self.split.labels[index]


class PlainLoop:
    """FGSM, N-FGSM or Blacksmith. Blacksmith forges every other batch."""

    def __init__(
        self, body: nn.Module, split: Labelled, settings: RunSettings, device: torch.device
    ) -> None:
        self.body, self.settings, self.device = body.to(device).train(), settings, device
        workers = 0 if device.type == "cpu" else 4  # on a CPU, they would take the model's cores
        self.loader = DataLoader(
            Images(split), settings.batch_size, shuffle=True, num_workers=workers,
            pin_memory=workers > 0, persistent_workers=workers > 0,
        )  # fmt: skip
        self.weights = {False: list(body.parameters())}
        if settings.method.name == "blacksmith":
            self.half = len(body.blocks) // 2
            upper = {*body.blocks[self.half :].parameters(), *body.head.parameters()}
            self.weights[True] = [weight for weight in body.parameters() if weight not in upper]
        self.optimizers = {
            forging: torch.optim.SGD(weights, settings.optimizer.lr, 0.9, weight_decay=5e-4)
            for forging, weights in self.weights.items()
        }

    def train_epoch(self) -> None:
        for number, (x, y) in enumerate(self.loader):
            x, y = x.to(self.device, non_blocking=True), y.to(self.device, non_blocking=True)
            forging = True in self.weights and number % 2 == 0
            attacked = self.attack(x, y, forging)
            functional.cross_entropy(self.logits(attacked), y).backward(
                inputs=self.weights[forging]
            )
            if self.settings.grad_clip:
                nn.utils.clip_grad_norm_(self.weights[forging], self.settings.grad_clip)
            self.optimizers[forging].step()
            self.optimizers[forging].zero_grad()

    def attack(self, x: Tensor, y: Tensor, forging: bool) -> Tensor:
        epsilon, own, steps = self.settings.epsilon, self.settings.method, 1 + forging
        v = x
        if own.noise_ratio:
            v = (x + torch.empty_like(x).uniform_(-1, 1) * own.noise_ratio * epsilon).clamp(0, 1)
        for _ in range(steps):
            v = v.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(
                functional.cross_entropy(self.logits(v, forging), y), v
            )
            v = v.detach() + own.step_ratio * epsilon / steps * gradient.sign()
            v = (x + (v - x).clamp(-epsilon, epsilon) if own.project else v).clamp(0, 1)
        return v

    def logits(self, x: Tensor, shallow: bool = False) -> Tensor:
        x, vit = (x - 0.5) / 0.25, self.body
        if not shallow:
            return self.body(x)
        tokens = vit.blocks[: self.half + 1](vit._pos_embed(vit.patch_embed(x)))
        return vit.forward_head(vit.norm(tokens))
