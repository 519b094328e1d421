"""Images held as bytes, on the training device where they fit, and augmented a batch at a time."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from blacksmith.trainable.data.augmentation import (
    DRAWS_PER_IMAGE,
    cut_and_mixed,
    rand_augmented,
    words_of,
)
from blacksmith.trainable.data.cache_files import CachedImages
from blacksmith.trainable.data.pieces import Images, pieces_of
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.runtime.gpu import memory_of
from blacksmith.trainable.runtime.host_numbers import HostNumber
from blacksmith.trainable.runtime.randomness import CPU, generator

_MOST_OF_MEMORY = 0.1  # of a GPU's. Larger data stays on the host, and is sent a batch at a time
_BATCHES_AHEAD = 4  # that the disk is asked for while a batch trains


class Crops(NamedTuple):
    """How each image of a batch was cut from its padded original."""

    offsets: Tensor  # B×2: the top row and the left column
    flipped: Tensor  # whether it was then mirrored

    def places(self, samples: Tensor, side: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the index of these samples in a padded N×H×W×C tensor, as the batch shows them."""
        steps = torch.arange(side, device=samples.device)
        rows = self.offsets[:, :1] + steps
        columns = self.offsets[:, 1:] + torch.where(self.flipped[:, None], side - 1 - steps, steps)
        return samples[:, None, None], rows[:, :, None], columns[:, None, :]


@dataclass(frozen=True)
class Batch:
    """The images and labels that a method's `step` trains on, and their place in the run."""

    images: Tensor  # B×C×H×W, in [0,1]
    labels: Tensor  # the class numbers, or B×classes shares under CutMix and mixup
    indices: Tensor  # each sample's position in the training split, which extra images follow
    epoch: int  # from 0
    number: int  # from 0 in each epoch
    # Gives, B×H×W, where each pixel was before augmentation: its number from 1, or 0 for padding.
    origins: Callable[[], Tensor] | None = None
    crops: Crops | None = None  # each image's offsets and flip, or None without augmentation


class Batches(Protocol):
    """What the trainer needs of its data."""

    samples: int
    image_shape: tuple[int, ...]  # C×H×W
    padding: int  # pixels on each side, before the crop

    def __len__(self) -> int:
        """Return the number of batches in an epoch."""

    def of_epoch(self, epoch: int) -> "Epoch": ...


def on_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Return the array as a tensor on the device. On the CPU, it shares the array's memory."""
    # Ray's shared arrays are read-only. Nothing writes to these tensors, so they need no copy.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array).to(device)


def to_pixels(images: Tensor) -> Tensor:
    """Turn N×H×W×C bytes into N×C×H×W floats in [0,1]. The memory stays channels-last."""
    return images.permute(0, 3, 1, 2).float().div_(255)


def batch_count(samples: int, batch_size: int) -> int:
    """Count an epoch's batches. A last one of a single image is left out, for BatchNorm's sake."""
    full, rest = divmod(samples, batch_size)
    return full + 1 if rest > 1 else full


def fits_on(device: torch.device, image_bytes: int) -> bool:
    """Return whether training images of this total size are kept on the device."""
    memory = memory_of(device)
    return memory is None or image_bytes <= _MOST_OF_MEMORY * memory


def _held_on(device: torch.device, images: Images) -> Tensor | None:
    """Return all images on the device, or None if they are to be sent a batch at a time."""
    if device.type == "cpu":  # where a copy would be this run's alone
        return on_device(images, CPU) if isinstance(images, np.ndarray) else None
    if fits_on(device, math.prod(images.shape)):
        with suppress(torch.OutOfMemoryError):
            held = torch.empty(images.shape, dtype=torch.uint8, device=device)
            start = 0
            for piece in pieces_of(images):
                held[start : start + len(piece)] = on_device(piece, CPU)
                start += len(piece)
            return held
    return None


class Extra(NamedTuple):
    """Further training images, which stay on the host, where runs share them."""

    split: Labelled
    barred: np.ndarray  # the rows that may not be drawn, in their order
    per_batch: int

    def draw(self, count: int, draws: torch.Generator) -> np.ndarray:
        """Draw rows with replacement, without making a list of all that are allowed."""
        allowed = len(self.split.labels) - len(self.barred)
        drawn = torch.randint(allowed, (count,), generator=draws).numpy()
        allowed_before_each = self.barred - np.arange(len(self.barred))
        return drawn + np.searchsorted(allowed_before_each, drawn, side="right")


class TrainingBatches:
    """A new order and new augmentation each epoch, both a function of the seed and the epoch."""

    def __init__(
        self,
        split: Labelled,
        batch_size: int,
        augment: Any,
        seed: int,
        device: torch.device,
        classes: int = -1,
        extra: Extra | None = None,
    ) -> None:
        self.device = device
        self.words = words_of(augment)
        needs_host = extra is not None or "randaugment" in self.words
        self.stored = split.images
        self.images = None if needs_host else _held_on(device, split.images)
        self.labels = on_device(split.labels, CPU)
        self.extra = extra
        self.classes = classes
        self.batch_size = batch_size
        self.seed = seed
        self.samples, side, _, channels = split.images.shape
        self.image_shape: tuple[int, ...] = (channels, side, side)
        self.padding = min(4, side // 8) if "crop" in self.words else 0
        self.flips = "flip" in self.words

    def __len__(self) -> int:
        return batch_count(self.samples, self.batch_size)

    def of_epoch(self, epoch: int) -> "Epoch":
        return Epoch(self, epoch)


class Epoch:
    """One epoch's batches, each of which is made when it is asked for."""

    def __init__(self, data: TrainingBatches, epoch: int) -> None:
        self._data = data
        self._epoch = epoch
        self.count = len(data)
        draws = generator(data.seed, "data", epoch)
        self._order_on_host = torch.randperm(data.samples, generator=draws)
        labels = data.labels[self._order_on_host]
        if data.extra:
            self._put_in_extra(data.extra, labels)
        self._order = self._order_on_host.to(data.device)
        self._labels = labels.to(data.device)
        offsets = torch.randint(2 * data.padding + 1, (data.samples, 2), generator=draws)
        flipped = torch.rand(data.samples, generator=draws) < (0.5 if data.flips else 0.0)
        self._crops = Crops(offsets.to(data.device), flipped.to(data.device))
        self._draws: Tensor | None = None
        if {"cutout", "cutmix", "mixup"} & set(data.words):
            self._draws = torch.rand(data.samples, DRAWS_PER_IMAGE, generator=draws).to(data.device)
        self._sent: Tensor | None = None  # the latest batch, of images that stay on the host
        if data.images is None:
            shape = (min(data.samples, data.batch_size), *data.stored.shape[1:])
            self._sent = torch.zeros(shape, dtype=torch.uint8, device=data.device)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: Any) -> Batch:
        """Make a batch. In a graph, its number is a HostNumber, and the device picks its rows."""
        data = self._data
        if isinstance(number, HostNumber):
            rows: Any = torch.arange(data.batch_size, device=data.device) + number * data.batch_size
        elif number < self.count:
            rows = self._rows(number)
        else:
            raise IndexError(number)
        indices = self._order[rows]
        images = self._streamed(number) if data.images is None else data.images[indices]
        origins = crops = None
        if data.padding or data.flips:
            crops = Crops(self._crops.offsets[rows], self._crops.flipped[rows])
            images = crop_and_flip(images, data.padding, *crops)
            origins = partial(self._origins, crops)
        images, labels = to_pixels(images), self._labels[rows]
        if self._draws is not None:
            images, labels = cut_and_mixed(
                images, labels, data.classes, data.words, self._draws[rows]
            )
        return Batch(images, labels, indices, self._epoch, number, origins, crops)

    def _put_in_extra(self, extra: Extra, labels: Tensor) -> None:
        """Give places to extra images, at even distances, so that a short batch has its share."""
        data = self._data
        places = torch.arange(data.samples) % data.batch_size
        is_extra = places * extra.per_batch % data.batch_size < extra.per_batch
        draws = generator(data.seed, "extra", self._epoch)
        rows = extra.draw(int(is_extra.sum()), draws)
        self._order_on_host[is_extra] = torch.from_numpy(rows) + data.samples
        labels[is_extra] = torch.from_numpy(extra.split.labels[rows])

    def _parts_of(self, number: int) -> Iterator[tuple[Images, np.ndarray, np.ndarray]]:
        """Yield each of a batch's sources, the rows that it gives, and which places they take."""
        data = self._data
        indices = self._order_on_host[self._rows(number)].numpy()
        is_real = indices < data.samples
        yield data.stored, indices[is_real], is_real
        if data.extra:
            yield data.extra.split.images, indices[~is_real] - data.samples, ~is_real

    def _from_host(self, number: int) -> Tensor:
        data = self._data
        for source, rows, _ in self._parts_of(number + _BATCHES_AHEAD):
            if isinstance(source, CachedImages):
                source.read_ahead(rows)
        count = len(self._order_on_host[self._rows(number)])
        pixels = np.empty((count, *data.stored.shape[1:]), np.uint8)
        for source, rows, places in self._parts_of(number):
            pixels[places] = source[rows]
        images = torch.from_numpy(pixels)
        if "randaugment" in data.words:
            return rand_augmented(images, data.seed, "randaugment", self._epoch, number)
        return images

    def _rows(self, number: int) -> slice:
        return slice(number * self._data.batch_size, (number + 1) * self._data.batch_size)

    def _streamed(self, number: Any) -> Tensor:
        sent = self._sent
        assert sent is not None
        if isinstance(number, HostNumber):
            number.trace.before_each_replay(lambda moment: self._streamed(moment.number))
            return sent
        images = self._from_host(number)
        if sent.is_cuda:
            images = images.pin_memory()  # or the copy would wait for the steps before it
        # MPS may still be reading a tensor that has been freed, unless the copy blocks.
        return sent[: len(images)].copy_(images, non_blocking=not sent.is_mps)

    def _origins(self, crops: Crops) -> Tensor:
        side = self._data.image_shape[1]
        numbers = torch.arange(1, side * side + 1, device=self._data.device).view(1, side, side, 1)
        whole = numbers.expand(len(crops.offsets), -1, -1, -1)
        return crop_and_flip(whole, self._data.padding, *crops)[..., 0]


def crop_and_flip(images: Tensor, padding: int, offsets: Tensor, flipped: Tensor) -> Tensor:
    """Pad N×H×W×C images with zeros, crop each at its offset, and mirror those marked."""
    count, side = images.shape[:2]
    padded = functional.pad(images, (0, 0, padding, padding, padding, padding))
    return padded[Crops(offsets, flipped).places(torch.arange(count, device=images.device), side)]


def as_tensors(split: Labelled, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return a split's images as pixels in [0,1], and its labels, on a device."""
    return to_pixels(on_device(split.images[:], device)), on_device(split.labels, device)
