"""`data.extra`: further images in each batch."""

import numpy as np
import pytest
import torch
from PIL import Image

import blacksmith
from blacksmith.common.settings.merging import flattened
from blacksmith.sweeps.storage.sweep_folder import SweepFolder
from blacksmith.trainable.run.assets import Assets
from tests.support import finish, grid_without_ray, open_run, tiny
from tests.sweeps.searching import drive

DATA = {"train_size": 116}  # its last batch has 20 images


def generated(file, count=60, side=8, seed=0, labels=None):
    images = np.random.default_rng(seed).integers(256, size=(count, side, side, 1), dtype="u1")
    labels = np.arange(count) % 10 if labels is None else labels
    np.savez(file, image=images, label=labels)
    return images, labels


def with_extra(path, share=0.75, data=DATA, **changes):
    return tiny(data=data | {"extra": {"path": str(path), "share": share}}, **changes)


def id_of(given):
    assets = Assets()
    return assets.identify(assets.parse(given)).id


def as_bytes(batch):
    return (batch.images.permute(0, 2, 3, 1) * 255).round().byte().numpy()


def test_each_batch_has_its_share_and_an_epoch_keeps_its_length(tmp_path):
    images, labels = generated(tmp_path / "more.npz", labels=np.arange(60) % 3 + 5)
    batches = open_run(tmp_path / "run", with_extra(tmp_path / "more.npz"))._batches
    counts = []
    for batch in batches.of_epoch(0):
        is_extra = batch.indices >= 116
        rows = (batch.indices[is_extra] - 116).numpy()
        assert np.array_equal(as_bytes(batch)[is_extra], images[rows])
        assert np.array_equal(batch.labels[is_extra], labels[rows])
        real = batch.indices[~is_extra]
        assert np.array_equal(as_bytes(batch)[~is_extra], batches.stored[real])
        assert batch.labels[~is_extra].equal(batches.labels[real])
        counts.append((int(is_extra.sum()), len(real)))
    assert counts == [(24, 8), (24, 8), (24, 8), (15, 5)]
    assert not batches.of_epoch(1)[0].indices.equal(batches.of_epoch(0)[0].indices)


def test_no_validation_or_test_image_is_drawn(tmp_path):
    assets = Assets()
    settings = assets.parse(tiny())
    source = assets.source(settings.data)
    train, validation, _ = source.split(settings.data, 0)
    parts = (validation, source.test, train.take(slice(3)))
    images, labels = map(np.concatenate, zip(*parts, strict=True))
    np.savez(tmp_path / "more.npz", image=images, label=labels)
    batches = open_run(tmp_path / "run", with_extra(tmp_path / "more.npz"), assets)._batches
    drawn = torch.cat([batch.indices for batch in batches.of_epoch(0)])
    assert set((drawn[drawn >= 116] - 116).tolist()) == set(range(len(labels) - 3, len(labels)))


def test_a_child_is_not_validated_on_its_parent_s_extra_images(tmp_path):
    assets = Assets()
    whole = assets.source(assets.parse(tiny()).data).train
    np.savez(tmp_path / "more.npz", image=whole.images, label=whole.labels)
    finish(open_run(tmp_path / "parent", with_extra(tmp_path / "more.npz", epochs=1), assets))
    child = tiny(init=str(tmp_path / "parent"))
    assets.fetch(assets.parse(child))
    with pytest.raises(blacksmith.InputError, match="32 of this run's 64 validation"):
        assets.fetch(assets.parse(child | {"data": child["data"] | {"val_size": 64}}))


def test_the_id_follows_the_images_and_not_their_place(tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        generated(tmp_path / f"{name}.npz", seed=seed)
    a, b, c = (id_of(with_extra(tmp_path / f"{name}.npz")) for name in "abc")
    assert a == b != c
    assert id_of(with_extra(tmp_path / "a.npz", share=0.5)) != a
    assert id_of(with_extra(tmp_path / "a.npz", share=0)) == id_of(tiny(data=DATA))


def test_class_folders_are_read_whole_matched_by_name_and_resized(tmp_path):
    draws = np.random.default_rng(0)
    for folder, names in (("real", ("ant", "bee", "cat")), ("more", ("bee", "cat"))):
        for name in names:
            (tmp_path / folder / name).mkdir(parents=True)
            for number in range(20):
                side = 8 if folder == "real" else 12
                pixels = draws.integers(256, size=(side, side, 3), dtype="u1")
                Image.fromarray(pixels).save(tmp_path / folder / name / f"{number}.png")
    assets = Assets()
    extra = {"path": str(tmp_path / "more"), "share": 0.5}
    data = {"name": "folder", "path": str(tmp_path / "real"), "extra": extra}
    split = assets.extra_images(assets.parse(tiny() | {"data": data}).data).split
    assert split.images.shape == (40, 8, 8, 3)
    assert np.bincount(split.labels).tolist() == [0, 20, 20]


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("absent.npz", {}, "data.extra.path: there is no"),
        ("eleven.npz", {}, "data.extra: its classes must be.*'10'"),
        ("more.npz", {"method": "fgsm_pgi"}, "data.extra.*remembers each image"),
        ("more.npz", {"share": 0.001}, "data.extra.share.*without an extra image"),
        ("more.npz", {"share": 70}, "data.extra.share"),
    ],
)
def test_what_cannot_be_mixed_in_is_refused(tmp_path, file, changes, cause):
    generated(tmp_path / "more.npz")
    generated(tmp_path / "eleven.npz", labels=np.arange(60) % 11)
    with pytest.raises(blacksmith.InputError, match=cause):
        id_of(with_extra(tmp_path / file, **changes))


def test_a_grid_tables_each_share_and_augmentation_by_itself(tmp_path):
    generated(tmp_path / "more.npz")
    base = with_extra(tmp_path / "more.npz", epochs=1)
    grid = {"data.extra.share": [0, 0.5], "data.augment": [True, ["crop", "cutmix"]]}
    grid_without_ray({"base": base, "grid": grid, "evaluate": ["pgd2"]}, tmp_path / "out")
    (tmp_path / "more.npz").unlink()
    run = next((tmp_path / "out" / "runs").iterdir())
    assert len(blacksmith.load_test_data(run)[1]) == 40
    assert len(blacksmith.summarize(tmp_path / "out", metrics=["pgd2"])) == 4


def test_every_part_of_the_recipes_can_be_searched(tmp_path):
    generated(tmp_path / "more.npz")
    space = {
        "data": {"extra.share": {"low": 0, "high": 0.75, "step": 0.25}},
        "data.augment": [False, "mixup", ["crop", "cutmix"]],
        "optimizer.name": ["sgd", "adamw"],
        "optimizer.nesterov": [False, True],
        "optimizer.betas": [[0.9, 0.999], [0.8, 0.95]],
        "model.args.act": ["relu", "silu"],
    }
    model = {"name": "wrn_10_1", "args": {"act": "relu"}}
    base = with_extra(tmp_path / "more.npz", share=0, epochs=1, model=model)
    search = {"space": space, "candidates": 10, "sampler": "random"}
    drive(tmp_path / "out", base=base, search=search, asha=False)
    runs = SweepFolder.at(tmp_path / "out").runs()
    tried = [flattened(run.settings) for run in runs if run.record.history]
    assert len(tried) == len(runs)
    for key in ("data.extra.share", *list(space)[1:]):
        assert len({str(settings[key]) for settings in tried if key in settings}) > 1, key
