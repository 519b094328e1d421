"""PGD-50 against torchattacks, and what the probe costs, on a briefly trained ResNet-18."""

import copy
import statistics
import tempfile
from contextlib import ExitStack
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from benchmarks.apart import Apart, Work
from benchmarks.timing import Scale, interleaved, ratio, show, spread
from benchmarks.training import OURS
from blacksmith.common.storage.record import Record
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.attacks.attacked_model import AttackedModel, under_attack
from blacksmith.trainable.attacks.pgd import PgdRunner
from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.collapse.probe import SHORT_CASCADE_IMAGES
from blacksmith.trainable.data.batches import TrainingBatches, on_device, to_pixels
from blacksmith.trainable.data.loading import load_source
from blacksmith.trainable.data.parquet import Parquet
from blacksmith.trainable.data.published import Digits
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.models.saved import packed
from blacksmith.trainable.run.run import probe_of
from blacksmith.trainable.run.settings import RunSettings, parse_settings
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import HostDraws, seeded_globally
from blacksmith.trainable.threat import Linf
from blacksmith.trainable.user_code.own_code import OwnCode

EPOCH_IMAGES, PROBE_IMAGES = 49_000, 1000


def _settings(scale: Scale, **changes: Any) -> RunSettings:
    # A quarter of the width on a CPU, where torchattacks would take an hour on the full one.
    width = 8 if scale.tiny else 64 if scale.on_gpu else 16
    model = {"name": "resnet18_cifar", "args": {"width": width}}
    recipe = {"method": "n_fgsm", "epsilon": 0.1, "epochs": 1 if scale.tiny else 3}
    return parse_settings({"data": "digits", "model": model, **recipe, **changes})


@cache
def briefly_trained(scale: Scale) -> tuple[Network, Labelled]:
    """The network, and images that it has not seen."""
    if scale.data:
        source = load_source(Parquet(name="parquet", path=scale.data, image_size=32))
    else:
        source = Digits(name="digits", image_size=32).read()
    recipe = {"batch_size": 64, "epsilon": "8/255"} if scale.data else {"batch_size": 32}
    settings = _settings(scale, **recipe)
    in_colour = np.repeat(source.train.images[:], 3 // source.shape.channels, axis=3)
    images = Labelled(in_colour, source.train.labels)
    count = 32 if scale.tiny else 16_000 if scale.data else 1000
    train = images.take(slice(-512)).take(slice(count))
    with seeded_globally(0):
        network = build_network(settings.model, source.shape.model_copy(update={"channels": 3}))
    batches = TrainingBatches(train, 32, False, 0, scale.hardware.device)
    trainer = Trainer(settings, network, batches, 10, scale.hardware)
    for epoch in range(settings.epochs):
        trainer.train_epoch(epoch)
    return network.eval(), images.take(slice(-4 if scale.tiny else -512, None))


def radius_leaving(robust: float, steps: int, scale: Scale) -> float:
    """The ε at which that share of the images withstands PGD."""
    network, unseen = briefly_trained(scale)
    low, high = (0.0, 0.05) if scale.data else (0.05, 0.3)
    for _ in range(1 if scale.tiny else 6):
        radius = (low + high) / 2
        probe = probe_of(
            _settings(scale, epsilon=radius, probe={"steps": steps}),
            unseen.take(slice(256)),
            scale.hardware,
        )
        low, high = (radius, high) if probe.measure(network).pgd > robust else (low, radius)
    return (low + high) / 2


def pgd50(scale: Scale) -> None:
    (network, unseen), device = briefly_trained(scale), scale.hardware.device
    epsilon, unseen = radius_leaving(0.25, 50, scale), unseen.take(slice(256))
    x, y = to_pixels(on_device(unseen.images, device)), on_device(unseen.labels, device)
    with torch.no_grad():
        clean = (network(x).argmax(1) == y).float().mean()
    print(f"PGD-50 on {len(y)} images at ε = {epsilon:.3f}, {clean:.0%} clean")
    prepare = partial(_attack_of, network=network, x=x, y=y, epsilon=epsilon)
    with ExitStack() as stack:
        contenders = {
            name: stack.enter_context(Apart(partial(prepare, name), scale))
            for name in ("torchattacks", *scale.precisions)
        }
        robust = {name: attack() for name, attack in contenders.items()}
        seconds = interleaved(contenders, scale, warm_up=False)
    for precision in scale.precisions:
        figure = ratio(seconds["torchattacks"], seconds[precision])
        found = f"{robust[precision]:.2%} robust against {robust['torchattacks']:.2%}"
        show(f"speed over torchattacks', {OURS[precision]}", f"{figure}, {found}")
    with mock.patch.object(
        AttackedModel,
        "logits_and_gradient",
        autospec=True,
        side_effect=AttackedModel.logits_and_gradient,
    ) as search:
        prepare("fp32")()
    needed = sum(len(call.args[1]) for call in search.call_args_list)
    show("share of the gradients that are still needed", f"{needed / (50 * len(y)):.0%}")


def _attack_of(contender: str, network: Network, x: Tensor, y: Tensor, epsilon: float) -> Work:
    """Gives the robust accuracy. `contender` is "torchattacks" or one of our precisions."""
    import torchattacks  # which the other benchmarks do without

    device = Hardware.pick().device
    plain = copy.deepcopy(network).to(memory_format=torch.contiguous_format)

    def theirs() -> float:
        torch.manual_seed(0)  # on a CPU, both then attack from the same starts
        attacked = torchattacks.PGD(plain, epsilon, epsilon / 4, 50)(x.contiguous(), y)
        with torch.no_grad():
            return float((plain(attacked).argmax(1) == y).float().mean())

    def ours() -> float:
        attack = Attack(name="pgd50", epsilon=epsilon, step=epsilon / 4)
        draw = HostDraws(torch.Generator().manual_seed(0))
        with under_attack(network, Hardware(device, contender)) as attacked:
            target = Target(attacked, x, y, Linf(epsilon), draw, len(x))
            flags = PgdRunner(attack, OwnCode()).flags(target)
            return float(flags["robust"].float().mean())

    return theirs if contender == "torchattacks" else ours


def probe(scale: Scale) -> None:
    print(f"The probe of {PROBE_IMAGES} images and the checkpoint, over FGSM on {EPOCH_IMAGES}")
    for robust in (0.25, 0.5):
        epsilon = radius_leaving(robust, 10, scale)
        for precision in scale.precisions:
            _probe_cost(epsilon, Hardware(scale.hardware.device, precision), scale)
    _gamma_cost(scale)


def _probe_cost(epsilon: float, hardware: Hardware, scale: Scale) -> None:
    """Both are timed on fewer images, and scaled up."""
    network, unseen = briefly_trained(scale)
    settings = _settings(scale, method="fgsm_at", epsilon=epsilon)
    batches = TrainingBatches(unseen, settings.batch_size, True, 0, hardware.device)
    trainer = Trainer(settings, copy.deepcopy(network), batches, 10, hardware)
    probing, seen = probe_of(settings, unseen, hardware), []
    with tempfile.TemporaryDirectory() as scratch:
        work = {
            "epoch": partial(trainer.train_epoch, 0),
            "probe": lambda: seen.append(probing.measure(network)),
            "in full": partial(probing.measure_in_full, network),
            "checkpoint": partial(_checkpoint, trainer, RunFolder(Store.at(scratch))),
        }
        seconds = interleaved(work, scale, warm_up=scale.on_gpu)
    count = len(unseen.labels)
    attacked = min(SHORT_CASCADE_IMAGES, seen[0].pgd * count) or 1
    at_full_size = min(SHORT_CASCADE_IMAGES, seen[0].pgd * PROBE_IMAGES) / attacked
    shares = []
    checks = []
    for epoch, probed, in_full, saved in zip(*seconds.values(), strict=True):
        whole_epoch = epoch * EPOCH_IMAGES / count
        shares.append(100 * (probed * PROBE_IMAGES / count + saved) / whole_epoch)
        checks.append(100 * (in_full - probed) * at_full_size / whole_epoch)
    what = f"{seen[0].clean:.0%} clean, {seen[0].pgd:.1%} robust, {OURS[hardware.precision]}"
    show(what, f"{spread(shares, '%', 1)}; averaged weights take as much again")
    show("  and the short cascade, in every epoch", spread(checks, "%", 1))


def _checkpoint(trainer: Trainer, folder: RunFolder) -> None:
    files = {}
    for part, tensors in trainer.state().items():
        files[part] = folder.save(f"{part}-0000", packed(tensors))
    folder.commit(Record(resume=files), previous=Record())


def _gamma_cost(scale: Scale) -> None:
    sizes = {"depth": 2, "embed_dim": 24} if scale.tiny else {"depth": 4}
    model = {"name": "vit_tiny_patch16_224", "patch_size": 4, "args": sizes}
    settings, unseen = (
        _settings(scale, model=model, method="fgsm_at"),
        briefly_trained(scale)[1].take(slice(128)),
    )
    network = build_network(
        settings.model,
        Digits(name="digits", image_size=32).read().shape.model_copy(update={"channels": 3}),
    )
    batches = TrainingBatches(unseen, 128, True, 0, scale.hardware.device)
    trainer = Trainer(settings, network, batches, 10, scale.hardware)
    gamma = partial(probe_of(settings, unseen, scale.hardware).gamma_star, network)
    seconds = interleaved({"epoch": partial(trainer.train_epoch, 0), "gamma": gamma}, scale)
    epoch = statistics.median(seconds["epoch"]) * EPOCH_IMAGES / len(unseen.labels)
    show("γ* of a ViT", spread([100 * own / epoch for own in seconds["gamma"]], "%", 1))
