"""Tests a PyTorch module on tensors, without any folder."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import Block, Count, Norm, Radius, explained
from blacksmith.common.storage.record import StoredFile, Weights
from blacksmith.trainable.attacks.attacked_model import AttackedModel, check_pixels, under_attack
from blacksmith.trainable.attacks.settings import (
    Attack,
    AttackEntries,
    AttackEntry,
    column_names,
    parse_attacks,
)
from blacksmith.trainable.attacks.target import Target, runner_of
from blacksmith.trainable.evaluation.audit import audit_chunks, with_audit
from blacksmith.trainable.evaluation.chunks import Chunk, Measured, Result, chunks_of, joined
from blacksmith.trainable.evaluation.measure import measure, target_of
from blacksmith.trainable.evaluation.own_attacks import checked_attacks
from blacksmith.trainable.evaluation.results import with_clean
from blacksmith.trainable.evaluation.scaling import CHECKED_IMAGES, doubt_about
from blacksmith.trainable.evaluation.summary import is_test_accuracy, result_columns
from blacksmith.trainable.models.network import weights_frozen
from blacksmith.trainable.models.programs import Program, are_probabilities, checked_output
from blacksmith.trainable.models.settings import Normalization
from blacksmith.trainable.runtime.exact import exact_fp32
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.user_code.own_code import OwnCode

# A result names the weights that it belongs to. These are in no file.
_IN_MEMORY = Weights.unprobed(StoredFile(name="", size=0, crc32=0))
Array = Tensor | np.ndarray


class _Options(Block):
    norm: Norm
    epsilon: Radius
    batch_size: Count


@dataclass(frozen=True)
class Robustness:
    """What `evaluate_model` found. The keys are the columns of a table, such as `cascade`."""

    accuracy: dict[str, float]  # as fractions
    robust: dict[str, Tensor]  # whether each image withstood the attack
    masking: list[str]  # the signs of masked gradients, in words
    details: dict[str, int | str]  # such as `cascade_passes` and `cascade_audit_broken`


def evaluate_model(
    model: nn.Module,
    images: Array,
    labels: Array | Sequence[int],
    epsilon: float | str,
    attacks: AttackEntries = "cascade",
    *,
    batch_size: int = 128,
    norm: str = "linf",
    check_normalization: bool = True,
) -> Robustness:
    """Test a model that maps N×C×H×W pixels in [0,1] to logits, within the radius `epsilon`.

    `attacks` is a list as under `evaluate:` in a sweep file. The model is attacked in eval mode,
    on its own device, and is left as it was. A pass takes at most twice `batch_size` images.

    A model that is clearly more accurate on normalised images is refused, unless
    `check_normalization` is false.

    The result has each attack's `accuracy` as a fraction, `robust` with a flag for each image, the
    signs of `masking`, and `details` such as `cascade_passes`.
    """
    with explained():
        options = _Options(norm=norm, epsilon=epsilon, batch_size=batch_size)
    code = OwnCode()
    chosen = with_clean(_parsed(attacks, options, code))
    with _tests_of(model, images, labels, options, code, check_normalization) as tests:
        return _robustness([tests.result_of(attack) for attack in chosen])


def attack(
    model: nn.Module,
    images: Array,
    labels: Array | Sequence[int],
    epsilon: float | str,
    attack: AttackEntry = "pgd10",
    *,
    batch_size: int = 128,
    norm: str = "linf",
) -> Tensor:
    """Return the attacked images, inside the ball and [0,1], on the device they came from.

    `attack` is one entry as under `evaluate:`, such as "cascade" or "pgd50".
    The other arguments are those of `evaluate_model`.
    """
    with explained():
        options = _Options(norm=norm, epsilon=epsilon, batch_size=batch_size)
    code = OwnCode()
    chosen = _parsed(attack, options, code)
    if len(chosen) != 1 or chosen[0].images or chosen[0].audit:
        raise InputError("attack: expected one attack at one radius, without `images` or `audit`")
    with _tests_of(model, images, labels, options, code, checks=False) as tests:
        return tests.images_after(chosen[0])


def _parsed(attacks: AttackEntries, options: _Options, code: OwnCode) -> list[Attack]:
    chosen = checked_attacks(parse_attacks(attacks), options.norm, code)
    if any(attack.weights != "selected" for attack in chosen):
        raise InputError("attacks: `weights` chooses among a run's, and a module has only one set")
    return chosen


@contextmanager
def _tests_of(
    model: nn.Module, images: Array, labels: Any, options: _Options, code: OwnCode, checks: bool
) -> Iterator["_Tests"]:
    if not isinstance(model, nn.Module):
        raise InputError(f"model: expected a torch.nn.Module, not a {type(model).__name__}")
    images, labels = _checked_tensors(images, labels)
    device = next((tensor.device for tensor in model.state_dict().values()), images.device)
    Hardware.pick("fp32", device.type)  # refuses an unknown device
    with _in_eval_mode(model), exact_fp32(), torch.autocast(device.type, enabled=False):
        program, classes = _checked_program(model, images, labels, device, options.batch_size)
        if checks:
            _check_use(program, images, labels, device, options.batch_size)
        with under_attack(program, Hardware(device, "fp32")) as attacked:
            yield _Tests(attacked, images, labels, classes, options, code)


@dataclass(frozen=True)
class _Tests:
    attacked: AttackedModel
    images: Tensor
    labels: Tensor
    classes: int
    options: _Options
    code: OwnCode

    def result_of(self, attack: Attack) -> Result:
        if attack.epsilon == self.options.epsilon:
            attack = attack.model_copy(update={"epsilon": None})
        chunks = self._chunks(attack)
        result = joined(attack.variant, chunks, [self._measure(chunk) for chunk in chunks])
        if attack.audit is None:
            return result
        chunks = audit_chunks(result, attack.audit, self.options.batch_size)
        return with_audit(result, chunks, [self._measure(chunk) for chunk in chunks])

    def images_after(self, attack: Attack) -> Tensor:
        chunks = self._chunks(attack)
        return torch.cat([self._attacked_images(chunk).to(self.images.device) for chunk in chunks])

    def _chunks(self, attack: Attack) -> list[Chunk]:
        count = min(attack.images or len(self.images), len(self.images))
        epsilon = self.options.epsilon
        batch = self.options.batch_size
        return chunks_of(attack, _IN_MEMORY, count, epsilon=epsilon, training_batch=batch)

    def _measure(self, chunk: Chunk) -> Measured:
        return measure(runner_of(chunk.attack, self.code), self._target(chunk), self.classes)

    def _attacked_images(self, chunk: Chunk) -> Tensor:
        runner = runner_of(chunk.attack, self.code)
        target = self._target(chunk)
        points = torch.cat([runner.points(part) for part in runner.parts_of(target)])
        points = target.threat.project(points.nan_to_num(), target.images)
        is_mended = self.attacked.classifies(points, target.labels) & ~target.correct()
        return torch.where(is_mended.view(-1, 1, 1, 1), target.images, points)

    def _target(self, chunk: Chunk) -> Target:
        device = self.attacked.hardware.device
        tensors = self.images[chunk.rows].to(device), self.labels[chunk.rows].to(device)
        return target_of(chunk, self.attacked, tensors, self.options.norm, self.options.batch_size)


def _checked_tensors(given_images: Array, given_labels: Any) -> tuple[Tensor, Tensor]:
    images = torch.as_tensor(given_images).detach()
    labels = torch.as_tensor(given_labels).detach()
    if images.ndim != 4 or not len(images):
        raise InputError(f"images: expected N×C×H×W, not {tuple(images.shape)}")
    if not images.is_floating_point():
        raise InputError(f"images: expected floats in [0, 1], not {images.dtype}")
    check_pixels(images)
    if labels.shape != images.shape[:1] or labels.is_floating_point():
        raise InputError(
            f"labels: expected a whole number for each of {len(images)} images, not "
            f"{tuple(labels.shape)} of {labels.dtype}"
        )
    return images.float(), labels.long()


def _checked_program(
    model: nn.Module, images: Tensor, labels: Tensor, device: torch.device, batch_size: int
) -> tuple[Program, int]:
    """Return the model as attacks need it, and its number of classes."""
    program = Program(model).to(device)
    sample = images[:CHECKED_IMAGES].to(device)
    output = checked_output(program, sample[:batch_size])
    classes = output.shape[1]
    if labels.min() < 0 or labels.max() >= classes:
        raise InputError(
            f"labels: they run from {int(labels.min())} to {int(labels.max())}, but the model "
            f"gives {classes} logits"
        )
    program.gives_probabilities = are_probabilities(output)
    return program, classes


def _check_use(
    program: Program, images: Tensor, labels: Tensor, device: torch.device, batch_size: int
) -> None:
    sample = images[:CHECKED_IMAGES].to(device)
    of_data = Normalization(
        mean=tuple(round(mean, 4) for mean in sample.mean((0, 2, 3)).tolist()),
        std=tuple(round(std, 4) or 1.0 for std in sample.std((0, 2, 3), correction=0).tolist()),
    )
    doubt = doubt_about(
        program,
        sample,
        labels[:CHECKED_IMAGES].to(device),
        used=Normalization(mean=(0.0,), std=(1.0,)),
        of_data=of_data,
        batch_size=batch_size,
    )
    if doubt is not None and doubt.is_of_normalization:
        raise InputError(
            f"model: {doubt.text}. Normalise inside the model, or pass check_normalization=False"
        )
    if doubt is not None:
        warnings.warn(doubt.text, stacklevel=5)


@contextmanager
def _in_eval_mode(model: nn.Module) -> Iterator[None]:
    # A frozen TorchScript module has no mode, and one from torch.export refuses to change its own.
    modes = {part: part.training for part in model.modules() if hasattr(part, "training")}
    with suppress(NotImplementedError):
        model.eval()
    try:
        with weights_frozen(model):
            yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _robustness(results: list[Result]) -> Robustness:
    names = column_names(result.attack for result in results)
    columns = result_columns(results, names)
    masking = columns.pop("masking")
    robust = {
        names[result.attack]: torch.tensor([flag == "1" for flag in result.flags["robust"]])
        for result in results
    }
    accuracy = {name: value for name, value in columns.items() if is_test_accuracy(name, columns)}
    details = {column: value for column, value in columns.items() if column not in accuracy}
    return Robustness(accuracy, robust, masking.split("; ") if masking else [], details)
