"""RandAugment, Cutout, CutMix and mixup."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import blacksmith
from blacksmith.trainable.data.batches import TrainingBatches
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.methods.registry import METHODS
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.randomness import CPU
from tests.support import tiny
from tests.trainable.test_replay import flat_state, recipe, trainer_of

ASSETS = Assets()
# Each class is one flat grey, so that an image's mean says what it was mixed from.
GREYS = np.array([0, 60, 200, 255], "u1")
FLAT = Labelled(np.tile(GREYS, 100).repeat(256).reshape(400, 16, 16, 1), np.tile(np.arange(4), 100))


def batch_of(augment, seed=0, epoch=0, split=FLAT):
    return TrainingBatches(split, 400, augment, seed, CPU, classes=4).of_epoch(epoch)[0]


@pytest.mark.parametrize("words", [["cutmix"], ["mixup"], ["cutmix", "mixup"]])
def test_mixed_labels_are_the_shares_of_the_pixels(words):
    batch = batch_of(words)
    torch.testing.assert_close(batch.labels.sum(1), torch.ones(400))
    expected = batch.labels @ torch.tensor(GREYS / 255).float()
    torch.testing.assert_close(batch.images.mean((1, 2, 3)), expected)
    assert (batch.labels.amax(1) < 1).float().mean() > 0.6


def test_cutout_paints_one_square_of_half_the_side_and_keeps_the_labels():
    batch = batch_of("cutout")
    painted = batch.images[:, 0] == 0.5
    heights, widths = painted.any(2).sum(1), painted.any(1).sum(1)
    assert painted.sum((1, 2)).equal(heights * widths)
    assert set(heights.tolist()) == set(widths.tolist()) == {4, 5, 6, 7, 8}
    assert batch.labels.equal(batch_of(False).labels)


@pytest.mark.parametrize("word", ["randaugment", "cutout", "cutmix", "mixup"])
def test_the_seed_and_the_epoch_fix_the_draws(word):
    noise = np.random.default_rng(0).integers(256, size=(1, 8, 8, 3), dtype="u1")
    same = Labelled(noise.repeat(20, 0), np.zeros(20, int))
    split = FLAT.take(slice(20)) if "mix" in word else same
    before = torch.get_rng_state()
    first = batch_of(word, split=split).images
    assert torch.get_rng_state().equal(before)
    torch.rand(3)
    assert first.equal(batch_of(word, split=split).images)
    assert not first.equal(batch_of(False, split=split).images)
    assert not first.equal(batch_of(word, epoch=1, split=split).images)
    assert not first.equal(batch_of(word, seed=1, split=split).images)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (True, ["flip", "crop"]),
        (False, []),
        ("crop", ["crop"]),
        (["mixup", "flip"], ["flip", "mixup"]),
    ],
)
def test_the_same_augmentations_have_one_id(one, other):
    specs = [ASSETS.identify(ASSETS.parse(tiny(data={"augment": given}))) for given in (one, other)]
    assert specs[0].id == specs[1].id


@pytest.mark.parametrize(
    ("augment", "method", "cause"),
    [
        ("cutmixx", "fgsm_rs", "cutmix"),
        ("mixup", "mart", "mart needs one class"),
        ("randaugment", "atas", "moves them"),
    ],
)
def test_what_has_no_meaning_is_refused(augment, method, cause):
    with pytest.raises(blacksmith.InputError, match=f"data.augment.*{cause}"):
        ASSETS.parse(tiny(data={"augment": augment}, method=method))


@pytest.mark.parametrize("name", METHODS)
def test_a_method_declares_what_it_does_with_labels_and_images(name):
    given = recipe(name, data={"train_size": 13}, epsilon_ramp=0, schedule="constant")
    plain = trainer_of(given, "cpu")
    has_table = any(rows.shape[:1] == (13,) for rows in plain.method.buffers())
    assert has_table == plain.method.remembers_images
    if not plain.method.takes_mixed_labels:
        return
    mixed = trainer_of(given, "cpu")
    step = mixed.method.step
    mixed.method.step = lambda batch: step(
        replace(batch, labels=functional.one_hot(batch.labels, 10).float())
    )
    for trainer in (plain, mixed):
        trainer.train_epoch(0)
    torch.testing.assert_close(flat_state(mixed), flat_state(plain), atol=1e-3, rtol=1e-2)
