"""Runs one attack on one chunk of test images."""

from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import TypeAdapter
from torch import Tensor

from trainable.assets import Assets
from trainable.attacks import autoattack
from trainable.attacks.cr import ConstraintRelaxation
from trainable.attacks.pgd import Draw, fgsm, pgd, uniform_draws
from trainable.attacks.victim import Victim, is_saturated, rescaled_cross_entropy, under_attack
from trainable.data.batches import on_device, to_pixels
from trainable.data.settings import Data, DataSettings
from trainable.errors import InputError
from trainable.evaluation.results import Chunk, Measured, store_chunk
from trainable.evaluation.settings import Attack
from trainable.models.saved import load_network
from trainable.storage.run_folder import RunFolder
from trainable.training.hardware import Hardware
from trainable.training.randomness import generator
from trainable.watchdog import ended_if_stalled

_DATA: TypeAdapter[DataSettings] = TypeAdapter(Data)


def count_test_images(folder: RunFolder, assets: Assets) -> int:
    """Also loads the run's data into `assets`, and checks that it is what the run trained on."""
    description = folder.description()
    data = _DATA.validate_python(description["settings"]["data"])
    source = assets.source(data)
    if source.content != description["contents"].get("data.path"):
        path = description["settings"]["data"]["path"]
        raise InputError(
            f"data.path: {path} has changed since {folder.store} was trained, or an earlier "
            "release misread it. Train the run again to test it"
        )
    return source.sizes(data)[2]


def measure_chunk(folder: RunFolder, chunk: Chunk, assets: Assets, device: str = "auto") -> None:
    settings, record = folder.description()["settings"], folder.record()
    hardware = Hardware.pick(settings["precision"] if chunk.attack.is_pgd else "fp32", device)
    network = hardware.place(load_network(folder, record, chunk.weights))
    source = assets.source(_DATA.validate_python(settings["data"]))
    images, labels = source.test.take(slice(chunk.start, chunk.stop))
    x, y = to_pixels(on_device(images, hardware.device)), on_device(labels, hardware.device)
    draw, size = uniform_draws(generator("test", chunk.start)), 2 * settings["batch_size"]
    with under_attack(network, hardware) as victim:
        parts = [
            attack_flags(victim, *batch, chunk.attack, draw)
            for batch in zip(x.split(size), y.split(size), strict=True)
        ]
    flags = {
        name: "".join("01"[flag] for part in parts for flag in part[name].tolist())
        for name in parts[0]
    }
    details = _details(chunk.attack, source.shape.classes) | {"precision": hardware.precision}
    store_chunk(folder, chunk, Measured(flags=flags, details=details | hardware.describe()))


def measure_in_worker(
    folder: RunFolder, chunk: Chunk, assets: Assets, device: str, stall_minutes: float
) -> None:
    """As `measure_chunk`, but a stall ends the process, so that the chunk is tried again."""
    with ended_if_stalled(stall_minutes, report=print):
        measure_chunk(folder, chunk, assets, device)


def attack_flags(
    victim: Victim, images: Tensor, labels: Tensor, attack: Attack, draw: Draw
) -> dict[str, Tensor]:
    """Which images withstand the attack, and what the masking checks need of it."""
    epsilon = attack.epsilon
    assert epsilon is not None
    correct = victim.classifies(images, labels)
    if attack.is_pgd:
        return _pgd_flags(victim, images, labels, correct, attack, draw)
    if attack.name == "cr":
        points = ConstraintRelaxation(victim, images, labels, epsilon, draw).run()
        return {"robust": correct & victim.withstands(points, images, labels, epsilon)}
    if attack.name in ("apgd", "autoattack"):
        verdict = autoattack.auto_attack(victim, images, labels, epsilon, correct, attack.name)
        return verdict._asdict()
    one_step = fgsm(victim, images, labels, epsilon, correct)
    if attack.name == "fgsm":
        return {"robust": one_step}
    no_gradient = ~victim.search(images, labels)[1].flatten(1).any(1)
    return {"robust": correct, "fgsm": one_step, "zero_gradient": correct & no_gradient}


def _pgd_flags(
    victim: Victim, images: Tensor, labels: Tensor, correct: Tensor, attack: Attack, draw: Draw
) -> dict[str, Tensor]:
    assert attack.epsilon is not None and attack.step is not None  # noqa: PT018
    steps, restarts = attack.steps_and_restarts
    run = partial(pgd, draw=draw, steps=steps, step=attack.step, restarts=restarts)
    robust = run(victim, images, labels, attack.epsilon, correct, judge=attack.judge)
    # Where the softmax is saturated, PGD was blind. A second look counts in the worst case only.
    unmasked = robust.clone()
    blind = robust.clone()
    if robust.any():
        blind[robust] = is_saturated(victim.logits(images[robust]), labels[robust])
    if blind.any():
        exact = Victim(victim.model, replace(victim.hardware, precision="fp32"))
        seeing = run(exact, images, labels, attack.epsilon, blind, objective=rescaled_cross_entropy)
        unmasked[blind] = seeing[blind]
    return {"robust": robust, "unmasked": unmasked}


def _details(attack: Attack, classes: int) -> dict[str, Any]:
    if attack.is_pgd:
        return {"step": attack.step}
    if attack.name not in ("apgd", "autoattack"):
        return {}
    return {
        "attacks": autoattack.attack_list(attack.name, classes),
        "targets": autoattack.target_count(classes),
        "seed": autoattack.SEED,
    }
