"""Stand-ins for the data, the random source and the network of a recorded training run."""

from collections import OrderedDict, deque

import torch
from torch import nn

from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import CPU

EXACT = Hardware(CPU, "fp32")


class RecordedBatches:
    def __init__(self, batches, samples):
        self.batches, self.samples, self.image_shape = batches, samples, (3, 8, 8)
        self.padding = 0

    def __len__(self):
        return sum(batch.epoch == 0 for batch in self.batches)

    def of_epoch(self, epoch):
        return [batch for batch in self.batches if batch.epoch == epoch]


def after_each_step(trainer, check):
    """Have the trainer call `check` with the number of each step that it has taken."""
    train_on = trainer._train_on

    def checked(*arguments):
        train_on(*arguments)
        check(trainer.engine.clock.step)

    trainer._train_on = checked
    return trainer


class RecordedDraws:
    def __init__(self, draws):
        self.left = deque(draws)

    def start_epoch(self, epoch):
        pass

    def uniform(self, shape):
        return self.left.popleft().double().reshape(tuple(shape))

    normal = uniform

    def coin(self):
        return float(self.left.popleft())


class TraceNetwork(nn.Sequential):
    def __init__(self):
        layers = OrderedDict(
            conv1=nn.Conv2d(3, 4, 3, padding=1, bias=False),
            bn1=nn.BatchNorm2d(4),
            silu1=nn.SiLU(),
            conv2=nn.Conv2d(4, 4, 3, stride=2, padding=1, bias=False),
            bn2=nn.BatchNorm2d(4),
            silu2=nn.SiLU(),
            pool=nn.AvgPool2d(2),
            flatten=nn.Flatten(),
            fc=nn.Linear(16, 10),
        )
        super().__init__(layers)

    def forward_features(self, images):
        for layer in list(self)[:-1]:
            images = layer(images)
        return images

    def forward_head(self, features, pre_logits=False):
        return features if pre_logits else self.fc(features)


def under(prefix, tensors):
    return {k.removeprefix(prefix): v for k, v in sorted(tensors.items()) if k.startswith(prefix)}


def assert_matches(actual, expected, what):
    assert expected, what
    for key, value in expected.items():
        torch.testing.assert_close(
            actual[key], value, atol=1e-9, rtol=0, check_dtype=False, msg=f"{what}: {key}"
        )
