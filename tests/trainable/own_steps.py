"""Methods as users write them, with no thought of graphs."""

import itertools
import math
import random

import numpy as np
import torch

from blacksmith import Method, register_method

STEPS_SO_FAR = [0]


class Weighted(Method):
    """RS-FGSM, with its loss multiplied by `weight`."""

    def step(self, batch):
        attacked = self.pgd(batch, steps=1, step_ratio=1.25)
        self.update(self.weight(batch) * self.loss(self.forward(attacked), batch.labels))


@register_method("follows_the_number")
class FollowsTheNumber(Weighted):
    def weight(self, batch):
        return 1 + batch.number / 100 + self.coin() * self.epsilon


@register_method("branches_late")
class BranchesLate(Weighted):
    def weight(self, batch):
        return 2.0 if batch.number > 10 else 1.0


@register_method("rebinds_buffers")
class RebindsBuffers(Weighted):
    def setup(self):
        self.register_buffer("now", self.zeros())
        self.register_buffer("before", self.zeros())

    def weight(self, batch):
        self.before, self.now = self.now, batch.images.mean()
        return 1 + self.now - self.before


@register_method("skips_updates")
class SkipsUpdates(Weighted):
    def weight(self, batch):
        return 1.0

    def step(self, batch):
        if batch.number % 3 == 0:
            super().step(batch)


# Each of these differs from its first steps only late, or too little for a comparison to see.


@register_method("counts")
class Counts(Weighted):
    def start_epoch(self, epoch):
        self.count = 0

    def weight(self, batch):
        self.count += 1
        return 2.0 if self.count > 10 else 1.0


@register_method("counts_in_a_global")
class CountsInAGlobal(Weighted):
    def start_epoch(self, epoch):
        STEPS_SO_FAR[0] = 0

    def weight(self, batch):
        STEPS_SO_FAR[0] += 1
        return 2.0 if STEPS_SO_FAR[0] > 10 else 1.0


@register_method("iterates")
class Iterates(Weighted):
    def start_epoch(self, epoch):
        self.weights = (1.0 + (count > 10) for count in itertools.count())

    def weight(self, batch):
        return next(self.weights)


@register_method("needs_a_plain_number")
class NeedsAPlainNumber(Weighted):
    def weight(self, batch):
        return math.cos(batch.number / 100)


@register_method("draws_in_python")
class DrawsInPython(Weighted):
    def start_epoch(self, epoch):
        random.seed(epoch)

    def weight(self, batch):
        return 1 + random.random() / 100


@register_method("draws_in_numpy")
class DrawsInNumpy(Weighted):
    def start_epoch(self, epoch):
        self.chance = np.random.default_rng(epoch)

    def weight(self, batch):
        return 1 + self.chance.random() / 100


@register_method("reads_the_device")
class ReadsTheDevice(Weighted):
    def weight(self, batch):
        return 1 + float(batch.images.mean()) / 100


@register_method("keeps_a_buffer_s_past")
class KeepsABuffersPast(Weighted):
    def setup(self):
        self.register_buffer("now", self.zeros())

    def start_epoch(self, epoch):
        self.before = self.now

    def weight(self, batch):
        weight = 1 + self.now - self.before
        self.before, self.now = self.now, batch.images.mean()
        return weight


@register_method("gathers_gradients")
class GathersGradients(Method):
    def step(self, batch):
        loss = self.loss(self.forward(batch.images), batch.labels)
        if batch.number % 2:
            loss.backward()
        else:
            self.update(loss)


@register_method("hides_a_number")
class HidesANumber(Weighted):
    """The engine's count of passes is one of the few numbers that only a comparison finds."""

    def weight(self, batch):
        return self.engine.forward_passes / 10


@register_method("fails_in_a_capture")
class FailsInACapture(Method):
    def step(self, batch):
        loss = self.loss(self.forward(batch.images), batch.labels)
        loss.backward(retain_graph=True)
        if not isinstance(batch.number, int):
            raise torch.OutOfMemoryError("there is no room for the graph")
        self.update(loss)
