"""Validation and test images are the user's own, and neither a run nor its parent has seen them."""

import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.local import Found, local_source
from blacksmith.trainable.data.npz import Npz
from blacksmith.trainable.data.source import Labelled
from tests.pictures import CLASSES, drawing, identities, read, write_folder, write_parquet
from tests.support import command, sweep_file, tiny

TWO = [0, 1]


def numbers(split):
    return {number for _, number in identities(split)}


def arrays(first, count):
    images = [255 * drawing(number % 2, number) for number in range(first, first + count)]
    return np.rint(images).astype(np.uint8), np.arange(first, first + count) % 2


def write_npz(file, **splits):
    named = {}
    for name, (images, labels) in splits.items():
        named |= {f"x_{name}": images, f"y_{name}": labels}
    np.savez(file, **named)
    return file


def test_test_images_are_left_out_of_training_and_the_run_is_another(tmp_path):
    file = write_npz(tmp_path / "leaky.npz", train=arrays(0, 100), test=arrays(0, 20))
    source, splits, _ = read("npz", file)
    assert numbers(splits.test) == set(range(20))
    assert numbers(splits.train) | numbers(splits.validation) == set(range(20, 100))
    assert "20 training images are left out, since they are test images" in source.notes


@given(st.lists(st.integers(0, 150), min_size=100, max_size=120), st.sampled_from([None, 0, 1]))
def test_no_held_out_image_is_ever_trained_on(drawn, seed):
    images, labels = arrays(0, 200)
    pool = Labelled(images[..., None], labels)
    found = Found(["a", "b"], pool.take(np.array([*drawn, *range(151, 200)])), pool.take(slice(20)))
    data = Npz(name="npz", path="", val_split="last" if seed is None else "seeded")
    train, validation, test = local_source(found, [], Cache.none()).split(data, seed or 0)
    assert not numbers(train) & (numbers(validation) | numbers(test))
    assert not numbers(validation) & numbers(test)


@pytest.mark.parametrize("kind", ["parquet", "split column", "folder", "npz"])
def test_beside_a_test_split_the_user_s_validation_split_is_the_probe_s(tmp_path, kind):
    firsts = {"train": 0, "val": 100, "test": 200}
    if kind == "npz":
        write_npz(tmp_path / "a.npz", **{name: arrays(first, 20) for name, first in firsts.items()})
    elif kind == "split column":
        names = ["train"] * 100 + ["val"] * 20 + ["train"] * 80 + ["test"] * 20
        write_parquet(tmp_path / "all.parquet", TWO * 110, split=names)
    for name, first in firsts.items():
        if kind == "parquet":
            write_parquet(tmp_path / f"{name}.parquet", TWO * 10, first)
        elif kind == "folder":
            write_folder(tmp_path / name, 20, first)
    _, splits, _ = read("parquet" if kind == "split column" else kind, tmp_path)
    assert numbers(splits.validation) == set(range(100, 120))
    assert numbers(splits.test) == set(range(200, 220))
    assert set(range(20)) <= numbers(splits.train)


@pytest.mark.parametrize("kind", ["parquet", "folder"])
def test_a_held_out_part_is_drawn_from_all_files(tmp_path, kind):
    for origin, first in (("real", 0), ("synthetic", 500)):
        if kind == "parquet":
            write_parquet(tmp_path / f"train-{origin}.parquet", TWO * 50, first)
        else:
            write_folder(tmp_path, 50, first, classes=[f"{name}/{origin}" for name in CLASSES])
    _, splits, _ = read(kind, tmp_path, **({"splits": False} if kind == "folder" else {}))
    for split in (splits.validation, splits.test):
        assert 0.3 < np.mean([number < 500 for _, number in identities(split)]) < 0.7


def test_another_test_is_not_merged_into_the_test(tmp_path):
    for name, first in (("train", 0), ("test", 100), ("test_hard", 200)):
        for shard in range(2):
            write_parquet(
                tmp_path / f"{name}-0000{shard}-of-00002.parquet", TWO * 5, first + 10 * shard
            )
    source, splits, _ = read("parquet", tmp_path)
    assert numbers(splits.test) == set(range(100, 120))
    assert "test_hard" in " ".join(source.notes)
    for file in tmp_path.glob("test-*"):
        file.rename(file.with_name(file.name.replace("test", "test_easy")))
    with pytest.raises(InputError, match="both 'test_easy' and 'test_hard'"):
        read("parquet", tmp_path)


def png_of_words(values, colour_type):
    def chunk(kind, body):
        checksum = struct.pack(">I", zlib.crc32(kind + body))
        return struct.pack(">I", len(body)) + kind + body + checksum

    rows = b"".join(b"\0" + row.tobytes() for row in values.astype(">u2"))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 8, 8, 16, colour_type, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


@pytest.mark.parametrize(("colour_type", "colours", "alphas"), [(2, 3, 0), (6, 3, 1), (4, 1, 1)])
def test_16_bit_colours_that_hold_12_need_their_range(tmp_path, colour_type, colours, alphas):
    for label, name in enumerate(CLASSES):
        (tmp_path / name).mkdir()
        for number in range(20):
            channels = [np.rint(4095 * drawing(label, number))] * colours
            values = np.stack(channels + [np.full((8, 8), 65535)] * alphas, axis=-1)
            (tmp_path / name / f"{number}.png").write_bytes(png_of_words(values, colour_type))
    with pytest.raises(InputError, match=r"data\.pixel_range"):
        read("folder", tmp_path)
    _, splits, _ = read("folder", tmp_path, pixel_range=[0, 4095])
    (label, number), *_ = identities(splits.train)
    assert (splits.train.images[0] == np.rint(255 * drawing(label, number))[..., None]).all()


def test_a_range_for_bytes_is_not_ignored(tmp_path):
    write_folder(tmp_path)
    with pytest.raises(InputError, match="8 bits"):
        read("folder", tmp_path, pixel_range=[0, 4095])


def test_a_child_is_refused_on_images_that_an_ancestor_was_trained_on(tmp_path):
    def settings(**changes):
        return tiny(epochs=1, evaluate=[], **changes)

    seeded = {"val_split": "seeded", "train_size": 800}
    blacksmith.train(settings(data=seeded), out=tmp_path / "parent")
    with pytest.raises(InputError, match=r"trained on \d+ of this run's 32 validation images"):
        blacksmith.train(settings(init=str(tmp_path / "parent")), out=tmp_path / "refused")

    child = tiny(data=seeded | {"train_size": 2}, init=str(tmp_path / "parent"))
    assert command("run", sweep_file(tmp_path, base=child), "--dry-run").code == 0
    assert command("run", sweep_file(tmp_path, base=child, seeds=[0, 1]), "--dry-run").code == 2

    blacksmith.train(child | {"epochs": 1, "evaluate": []}, out=tmp_path / "child")
    with pytest.raises(InputError, match="was trained on"):
        blacksmith.train(settings(init=str(tmp_path / "child")), out=tmp_path / "grandchild")


def test_an_overlap_is_also_found_between_two_data_sets(tmp_path):
    def on(file, **changes):
        return tiny(epochs=1, evaluate=[], **changes) | {"data": {"name": "npz", "path": str(file)}}

    whole = write_npz(tmp_path / "whole.npz", train=arrays(0, 100), test=arrays(300, 20))
    other = write_npz(tmp_path / "other.npz", train=arrays(100, 100), test=arrays(0, 20))
    blacksmith.train(on(whole), out=tmp_path / "parent")
    with pytest.raises(InputError, match="20 of this run's 20 test images"):
        blacksmith.train(on(other, init=str(tmp_path / "parent")), out=tmp_path / "child")
