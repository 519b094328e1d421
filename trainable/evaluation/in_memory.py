"""Tests a PyTorch module on tensors, without any folder."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from trainable.attacks.attacked_model import AttackedModel, check_pixels, under_attack
from trainable.errors import InputError
from trainable.evaluation.audit import audit_chunks, with_audit
from trainable.evaluation.chunks import Chunk, Measured, Result, chunks_of, joined
from trainable.evaluation.measure import attack_chunk
from trainable.evaluation.results import with_clean
from trainable.evaluation.scaling import CHECKED_IMAGES, normalization_warning
from trainable.evaluation.settings import Attack, column_names, parse_attacks
from trainable.evaluation.summary import is_test_accuracy, result_columns
from trainable.models.network import weights_frozen
from trainable.models.programs import Program, are_probabilities, checked_output
from trainable.models.settings import Normalization
from trainable.runtime.exact import exact_fp32
from trainable.runtime.hardware import Hardware
from trainable.settings.blocks import Block, Count, Radius, explained
from trainable.storage.record import StoredFile, Weights

# A result names the weights that it belongs to. These are in no file.
_IN_MEMORY = Weights(
    file=StoredFile(name="", size=0, crc32=0), epoch=-1, averaged=False, val_clean=0, val_pgd=0
)


class _Options(Block):
    epsilon: Radius
    batch_size: Count


@dataclass(frozen=True)
class Robustness:
    """What `evaluate_model` found. The keys are the columns of a table, such as `cascade`."""

    accuracy: dict[str, float]  # as fractions
    robust: dict[str, Tensor]  # whether each image withstood the attack
    masking: list[str]  # the signs of masked gradients, in words
    details: dict[str, Any]  # such as `cascade_passes` and `cascade_audit_broken`


def evaluate_model(
    model: nn.Module,
    images: Any,
    labels: Any,
    epsilon: float | str,
    attacks: Any = "cascade",
    *,
    batch_size: int = 128,
) -> Robustness:
    """Attack a model that maps N×C×H×W pixels in [0,1] to logits, within the L∞ radius `epsilon`.

    `attacks` is a list as under `evaluate:` in a sweep file. The model is attacked in eval mode,
    on its own device, and is left as it was. A pass takes at most twice `batch_size` images.
    """
    with explained():
        options = _Options(epsilon=epsilon, batch_size=batch_size)
    chosen = with_clean(parse_attacks(attacks))
    if any(attack.weights != "selected" for attack in chosen):
        raise InputError("attacks: `weights` chooses among a run's, and a module has only one set")
    if not isinstance(model, nn.Module):
        raise InputError(f"model: expected a torch.nn.Module, not a {type(model).__name__}")
    images, labels = _checked_tensors(images, labels)
    device = next((tensor.device for tensor in model.state_dict().values()), images.device)
    Hardware.pick("fp32", device.type)  # refuses an unknown device
    with _in_eval_mode(model), exact_fp32(), torch.autocast(device.type, enabled=False):
        program, classes = _checked_program(model, images, labels, device, options.batch_size)
        with under_attack(program, Hardware(device, "fp32")) as attacked:
            tests = _Tests(attacked, images, labels, classes, options)
            results = [tests.result_of(attack) for attack in chosen]
    return _robustness(results)


@dataclass(frozen=True)
class _Tests:
    attacked: AttackedModel
    images: Tensor
    labels: Tensor
    classes: int
    options: _Options

    def result_of(self, attack: Attack) -> Result:
        epsilon = self.options.epsilon
        batch = self.options.batch_size
        if attack.epsilon == epsilon:
            attack = attack.model_copy(update={"epsilon": None})
        count = min(attack.images or len(self.images), len(self.images))
        chunks = chunks_of(attack, _IN_MEMORY, count, epsilon=epsilon, training_batch=batch)
        result = joined(attack.variant, chunks, [self._measure(chunk) for chunk in chunks])
        if attack.audit is None:
            return result
        chunks = audit_chunks(result, attack.audit, batch)
        return with_audit(result, chunks, [self._measure(chunk) for chunk in chunks])

    def _measure(self, chunk: Chunk) -> Measured:
        device = self.attacked.hardware.device
        images = self.images[chunk.rows].to(device)
        labels = self.labels[chunk.rows].to(device)
        batch = 2 * self.options.batch_size
        return attack_chunk(self.attacked, images, labels, chunk, self.classes, batch)


def _checked_tensors(given_images: Any, given_labels: Any) -> tuple[Tensor, Tensor]:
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
    """The model as attacks need it, and its number of classes."""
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
    of_data = Normalization(
        mean=tuple(round(mean, 4) for mean in sample.mean((0, 2, 3)).tolist()),
        std=tuple(round(std, 4) or 1.0 for std in sample.std((0, 2, 3), correction=0).tolist()),
    )
    warning = normalization_warning(
        program,
        sample,
        labels[:CHECKED_IMAGES].to(device),
        used=Normalization(mean=(0.0,), std=(1.0,)),
        of_data=of_data,
        batch_size=batch_size,
    )
    if warning is not None:
        warnings.warn(f"{warning}. Normalise inside the model", stacklevel=3)
    return program, classes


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
