"""The cascade beside AutoAttack, on the same images, for models that are trained on the spot."""

import multiprocessing
import os
import tempfile
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.timing import Scale
from blacksmith.common.settings.merging import merge
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.data.batches import on_device, to_pixels
from blacksmith.trainable.evaluation.in_memory import evaluate_model
from blacksmith.trainable.models.saved import load_model
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.runtime.hardware import Hardware

_SHARED_CIFAR = Path(os.environ.get("BLACKSMITH_SHARED", "../shared")) / "data/cifar10-jpeg"
_COMMON = {"precision": "fp32", "select": "last", "on_collapse": "continue", "batch_size": 64}
_COMMON |= {"confirm_after_collapse": False}
_COMMON |= {"seed": 4, "probe": {"size": 32, "steps": 1, "gamma_images": 0}}
_CNN = {"model": "small_cnn", "optimizer": {"lr": 0.2}}
_VIT = {"model": "small_vit"}
_TINY = {"epochs": 1, "epsilon": 0.5}


class Case(NamedTuple):
    name: str
    settings: dict[str, Any]
    images: int


class Attacked(NamedTuple):
    robust: int
    passes: int
    seconds: float
    masking: list[str]


class Comparison(NamedTuple):
    name: str
    images: int
    pgd_robust: int
    autoattack: Attacked
    cascade: Attacked


def cascade(scale: Scale) -> None:
    """One round, whatever `--rounds` says: the accuracies and the passes do not vary."""
    print("The cascade beside AutoAttack. Accuracy in %; passes and time as AutoAttack's over ours")
    print(f"  {'model':38} images  PGD-10  AutoAttack  cascade  passes    time")
    comparisons = []
    with _workers(scale) as pool:
        for comparison in pool.map(partial(_compare, scale=scale), _cases(scale)):
            comparisons.append(comparison)
            _show(comparison)
    # The first group goes by AutoAttack and PGD alone, so the cascade does not choose its members.
    unmasked = [comparison for comparison in comparisons if not comparison.autoattack.masking]
    unflagged = [comparison for comparison in unmasked if not comparison.cascade.masking]
    for name, group in (("with AutoAttack", unmasked), ("with either", unflagged)):
        if group:
            _show(_pooled(f"pooled: {len(group)} with no sign {name}", group))


def cifar_path(scale: Scale) -> str | None:
    return scale.data or (str(_SHARED_CIFAR.resolve()) if _SHARED_CIFAR.is_dir() else None)


def _cases(scale: Scale) -> list[Case]:
    digits = {"data": "digits", "epsilon": 0.2, "epochs": 15}
    if scale.tiny:
        return [Case("digits CNN, one epoch", merge(_CNN, digits, {"method": "natural"}, _TINY), 4)]
    path = cifar_path(scale)
    source = {"name": "parquet", "path": path} if path else {"name": "cifar10"}
    cifar = {"data": source | {"train_size": 10_000}, "epsilon": "8/255", "epochs": 4}
    fashion = {"data": {"name": "fashion-mnist", "train_size": 10_000}, "epsilon": 0.1, "epochs": 4}
    smoothed = {"method": "fgsm_rs", "label_smoothing": 0.6}
    recipes = [
        ("CIFAR-10 CNN, PGD-2", 600, _CNN, cifar, {"method": "pgd2"}),
        ("CIFAR-10 ViT, Blacksmith", 600, _VIT, cifar, {"method": "blacksmith"}),
        ("Fashion CNN, N-FGSM", 200, _CNN, fashion, {"method": "n_fgsm"}),
        ("Fashion ViT, PGD-2", 200, _VIT, fashion, {"method": "pgd2"}),
        ("Fashion CNN, label smoothing", 200, _CNN, fashion | {"epsilon": 0.2}, smoothed),
        ("digits CNN, PGD-10", 389, _CNN, digits, {"method": "pgd10", "epochs": 8}),
        ("digits ViT, Blacksmith", 389, _VIT, digits, {"method": "blacksmith"}),
        ("digits CNN, label smoothing", 389, _CNN, digits, smoothed),
        ("digits CNN, FGSM, collapsed", 389, _CNN, digits, {"method": "fgsm_at"}),
    ]
    return [Case(name, merge(*layers), images) for name, images, *layers in recipes]


def _workers(scale: Scale) -> Executor:
    """A model to each core, since so small a model hardly gains from a second thread."""
    if scale.tiny or scale.on_gpu:
        return ThreadPoolExecutor(1)
    spawn = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(torch.get_num_threads(), spawn, torch.set_num_threads, (1,))


def _compare(case: Case, scale: Scale) -> Comparison:
    assets = Assets()
    spec = assets.identify(assets.parse(merge(_COMMON, case.settings)))
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Store.at(scratch))
        spec.describe_in(folder)
        run = Run(spec.settings, folder, assets)
        while not run.record.is_final:
            run.advance()
        network = Hardware.pick("fp32").place(load_model(scratch))
    # Digits have few test images. The validation images chose nothing here, so they follow.
    _, validation, test = assets.source(spec.settings.data).split(spec.settings.data, 0)
    pixels = np.concatenate([test.images[:], validation.images[:]])[: case.images]
    classes = np.concatenate([test.labels, validation.labels])[: case.images]
    images = to_pixels(on_device(pixels, scale.hardware.device))
    labels = on_device(classes, scale.hardware.device)
    attack = partial(_attack, network, images, labels, spec.settings.epsilon)
    by_autoattack = attack(["pgd10", "autoattack"])
    pgd_robust = attack(["pgd10"]).robust
    return Comparison(case.name, len(labels), pgd_robust, by_autoattack, attack(["cascade"]))


def _attack(
    network: nn.Module, images: Tensor, labels: Tensor, epsilon: float, attacks: list[str]
) -> Attacked:
    """The last attack's result. Its cost includes the clean test and the checks of the model."""
    batches = []  # Counting in Python keeps a GPU's passes eager. `default-cascade` times graphs.

    def count(_: nn.Module, __: Any, logits: Tensor) -> None:
        size = len(logits)
        batches.append(size)
        if logits.requires_grad:
            logits.register_hook(lambda _: batches.append(size))

    with network.register_forward_hook(count):
        started = time.perf_counter()
        found = evaluate_model(network, images, labels, epsilon, attacks)
        seconds = time.perf_counter() - started
    return Attacked(int(found.robust[attacks[-1]].sum()), sum(batches), seconds, found.masking)


def _pooled(name: str, comparisons: list[Comparison]) -> Comparison:
    def total(parts: list[Attacked]) -> Attacked:
        robust, passes, seconds, _ = zip(*parts, strict=True)
        return Attacked(sum(robust), sum(passes), sum(seconds), [])

    return Comparison(
        name,
        sum(comparison.images for comparison in comparisons),
        sum(comparison.pgd_robust for comparison in comparisons),
        total([comparison.autoattack for comparison in comparisons]),
        total([comparison.cascade for comparison in comparisons]),
    )


def _show(comparison: Comparison) -> None:
    name, images, pgd_robust, theirs, ours = comparison
    pgd, autoattack, own = (100 * n / images for n in (pgd_robust, theirs.robust, ours.robust))
    ratios = f"{theirs.passes / ours.passes:6.1f}× {theirs.seconds / ours.seconds:6.1f}×"
    print(f"  {name:38} {images:6} {pgd:7.2f} {autoattack:11.2f} {own:8.2f} {ratios}", flush=True)
    for attack, signs in (("AutoAttack", theirs.masking), ("cascade", ours.masking)):
        if signs:
            print(f"    signs with {attack}: {'; '.join(signs)}", flush=True)
