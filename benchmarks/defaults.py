"""The default settings beside the plain loop and beside AutoAttack, as briefly as can be."""

import statistics
from dataclasses import replace
from functools import partial

from benchmarks.attacks import briefly_trained, radius_leaving
from benchmarks.timing import Scale, interleaved, ratio, show
from benchmarks.training import epoch_of, images_for, settings_of, trainer_of
from blacksmith.trainable.data.batches import as_tensors
from blacksmith.trainable.evaluation.in_memory import evaluate_model


def resnet(scale: Scale) -> None:
    _training("resnet", "n_fgsm", scale)


def vit(scale: Scale) -> None:
    _training("vit", "blacksmith", scale)


def _training(model: str, method: str, scale: Scale) -> None:
    settings = settings_of(model, method, scale)
    count = len(images_for(settings, scale).labels)
    print(f"{settings.model.name}, {method}, batch {settings.batch_size}, {count} images a round")
    trainer, rows = trainer_of(model, method, scale.hardware.precision, scale), []
    epochs = {
        "plain": epoch_of(model, method, "baseline", scale),
        "ours": lambda: rows.append(trainer.train_epoch(0)),
    }
    seconds = interleaved(epochs, scale)
    rate = count / statistics.median(seconds["ours"])
    figure = f"{ratio(seconds['plain'], seconds['ours'])}, {rate:.1f} images/s"
    show(f"speed over the plain fp32 loop's, {scale.hardware.precision}", figure)
    show("share of the batches that were replayed", f"{rows[-1].get('replayed_share', 0):.1%}")
    if trainer.eager_because:
        show("the others were eager, since", trainer.eager_because)


def cascade(scale: Scale) -> None:
    """One round, since AutoAttack takes so long."""
    network, unseen = briefly_trained(scale)
    images, labels = as_tensors(
        unseen.take(slice(512 if scale.on_gpu else 16)), scale.hardware.device
    )
    # At the tiny run's radius, AutoAttack's first part leaves its slow ones no image.
    epsilon = 0.9 if scale.tiny else radius_leaving(0.5, 10, scale)
    print(f"The cascade on {len(labels)} images at ε = {epsilon:.3f}")
    found = {}

    def attack(name: str) -> None:
        found[name] = evaluate_model(network, images, labels, epsilon, [name]).accuracy[name]

    attacks = {name: partial(attack, name) for name in ("cascade", "autoattack")}
    seconds = interleaved(attacks, replace(scale, rounds=1), warm_up=False)
    robust = f"{found['cascade']:.2%} robust against {found['autoattack']:.2%}"
    show("speed over AutoAttack's", f"{ratio(seconds['autoattack'], seconds['cascade'])}, {robust}")
