"""Training speed against the plain loop, on random images, whose content does not affect it."""

import itertools
import statistics
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.apart import Apart, Work
from benchmarks.baseline import PlainLoop
from benchmarks.timing import Scale, interleaved, ratio, show
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.data.batches import TrainingBatches
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.run.settings import RunSettings, parse_settings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.exact import exact_fp32
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import Randomness

SHAPE = DataShape(class_names=list("0123456789"), channels=3, side=32)
OURS = {"fp32": "fp32", "bf16": "auto (bf16)"}


class EveryOtherBatch(Randomness):
    """Forges exactly half of the batches, which is the paper's mean rate."""

    def _coin_at(self, place: int) -> float:
        return float(place % 2)


def settings_of(model: str, method: str, scale: Scale, **changes: Any) -> RunSettings:
    """`model` is "resnet", "vit_base", or "vit" for the ViT that suits the device."""
    block: dict[str, Any] = {"name": "resnet18_cifar", "args": {"width": 8} if scale.tiny else {}}
    is_vit = model != "resnet"
    if is_vit:
        size = "base" if scale.on_gpu or model == "vit_base" else "small"
        args = {"depth": 2, "embed_dim": 24} if scale.tiny else {}
        block = {"name": f"vit_{size}_patch16_224", "patch_size": 4, "args": args}
    # ViT-S at the papers' batch of 128 would take a CPU minutes a round.
    batch = 4 if scale.tiny else 32 if is_vit and not scale.on_gpu else 128
    recipe = {"data": "cifar10", "model": block, "method": method, "epsilon": "8/255"}
    recipe |= {"batch_size": batch, "grad_clip": 1.0 if is_vit else None}
    return parse_settings(recipe | {"schedule": "constant", "optimizer": {"lr": 1e-3}} | changes)


def images_for(settings: RunSettings, scale: Scale, batches: int | None = None) -> Labelled:
    is_vit = bool(settings.model.patch_size)
    if batches is None and scale.on_gpu and not scale.tiny:
        # Each epoch captures its graphs anew, so a round is an epoch of CIFAR-10, or a quarter.
        batches = 96 if is_vit else 383
    count = (batches or (2 if is_vit else 3)) * settings.batch_size
    draws = np.random.RandomState(0)
    return Labelled(
        draws.randint(0, 256, (count, 32, 32, 3), np.uint8), draws.randint(0, 10, count)
    )


def epoch_of(model: str, method: str, contender: str, scale: Scale, compile: bool = False) -> Work:
    """`contender` is "baseline" or one of our precisions."""
    if contender != "baseline":
        return partial(trainer_of(model, method, contender, scale, compile=compile).train_epoch, 0)
    settings = settings_of(model, method, scale)
    network, split = build_network(settings.model, SHAPE), images_for(settings, scale)
    loop = PlainLoop(network.body, split, settings, Hardware.pick().device)
    return exact_fp32()(loop.train_epoch)


def trainer_of(
    model: str,
    method: str,
    precision: str,
    scale: Scale,
    batches: int | None = None,
    **changes: Any,
) -> Trainer:
    settings = settings_of(model, method, scale, **changes)
    network, split = build_network(settings.model, SHAPE), images_for(settings, scale, batches)
    hardware = Hardware.pick(precision)
    data = TrainingBatches(split, settings.batch_size, True, 0, hardware.device)
    return Trainer(settings, network, data, 10, hardware, EveryOtherBatch(0, hardware.device))


def vit(scale: Scale) -> None:
    contenders = [
        (m, c) for m in ("fgsm_at", "blacksmith") for c in ["baseline", *scale.precisions]
    ]
    contenders += [("pgd2", precision) for precision in scale.precisions]
    seconds = _compare("vit", contenders, scale)
    for precision, rival in itertools.product(scale.precisions, ("fgsm_at", "pgd2")):
        figure = ratio(seconds[f"blacksmith {precision}"], seconds[f"{rival} {precision}"])
        show(f"time of blacksmith over our {rival}, {OURS[precision]}", figure)


def resnet(scale: Scale) -> None:
    _compare(
        "resnet", [("n_fgsm", contender) for contender in ["baseline", *scale.precisions]], scale
    )


def alignment(scale: Scale) -> None:
    print("Time of a training step that records the alignment, over that of one that does not")
    for model, method in (("resnet", "n_fgsm"), ("vit", "fgsm_at")):
        for precision in scale.precisions:
            # One trainer serves both, so that they differ in nothing else.
            trainer = trainer_of(model, method, precision, scale)
            seconds = interleaved(
                {name: partial(_epoch, trainer, name == "with") for name in ("with", "without")},
                scale,
            )
            show(f"{model}, {OURS[precision]}", ratio(seconds["with"], seconds["without"], 3))


def _epoch(trainer: Trainer, records_alignment: bool) -> None:
    with mock.patch.object(type(trainer.method), "single_step", records_alignment):
        trainer.train_epoch(0)


def compiled(scale: Scale) -> None:
    print("compile: true, against our passes without it")
    for model, method in (("resnet", "n_fgsm"), ("vit", "blacksmith"))[: 1 if scale.tiny else 2]:
        prepare = partial(epoch_of, model, method, scale.precisions[-1], scale)
        epochs = {"eager": prepare(), "compiled": prepare(compile=True)}
        first = interleaved(epochs, replace(scale, rounds=1), warm_up=False)
        seconds = interleaved(epochs, scale, warm_up=scale.on_gpu)
        wait = first["compiled"][0] - first["eager"][0]
        figure = f"{ratio(seconds['eager'], seconds['compiled'])}, after {wait:.0f} s of compiling"
        show(f"{model}, {method}, {OURS[scale.precisions[-1]]}", figure)


def _compare(model: str, contenders: list[tuple[str, str]], scale: Scale) -> dict[str, list[float]]:
    first = settings_of(model, contenders[0][0], scale)
    count = len(images_for(first, scale).labels)
    print(f"Training {first.model.name}, batch {first.batch_size}, {count} images a round")
    with ExitStack() as stack:
        epochs = {
            f"{m} {c}": stack.enter_context(Apart(partial(epoch_of, model, m, c, scale), scale))
            for m, c in contenders
        }
        seconds = interleaved(epochs, scale)
        memory = {name: epoch.peak_gib() for name, epoch in epochs.items()}
    for method, contender in contenders:
        own, rate = (
            seconds[f"{method} {contender}"],
            count / statistics.median(seconds[f"{method} {contender}"]),
        )
        if contender != "baseline" and f"{method} baseline" in seconds:
            figure = f"{ratio(seconds[f'{method} baseline'], own)}, {rate:.1f} images/s"
            show(f"{method}, speed over the baseline's, {OURS[contender]}", figure)
    for contender in ["baseline", *scale.precisions]:
        name = f"{first.method.name} {contender}"
        reached = _flops(first, contender, scale) / statistics.median(seconds[name])
        peak = _matmul_peak(torch.bfloat16 if contender == "bf16" else torch.float32, scale)
        show(
            f"{name}: share of the matrix peak, and peak memory",
            f"{reached / peak:.0%} of {peak / 1e9:.0f} GFLOP/s, {memory[name]:.2f} GiB",
        )
    return seconds


def _flops(settings: RunSettings, contender: str, scale: Scale) -> float:
    """Of an epoch: two forward passes, one backward to the input and one to the weights too."""
    network = build_network(settings.model, SHAPE).eval()
    with FlopCounterMode(display=False) as counter:
        (network.body if contender == "baseline" else network)(torch.rand(1, 3, 32, 32))
    return 5 * counter.get_total_flops() * len(images_for(settings, scale).labels)


@cache
@exact_fp32()
def _matmul_peak(dtype: torch.dtype, scale: Scale) -> float:
    side = 64 if scale.tiny else 8192 if scale.on_gpu else 2048
    square = torch.randn(side, side, dtype=dtype, device=scale.hardware.device)
    return (
        2 * side**3 / min(interleaved({"": lambda: square @ square}, replace(scale, rounds=40))[""])
    )
