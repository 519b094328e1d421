"""Decoded images on disk give what those in memory do, and are decoded once."""

import dataclasses
import gc
import os
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from blacksmith import InputError
from blacksmith.trainable.data import cache, cache_files, npz_members
from blacksmith.trainable.data.batches import Extra
from blacksmith.trainable.data.cache_files import CachedImages, CacheFile
from blacksmith.trainable.data.source import Labelled
from tests.pictures import read, write_folder, write_parquet
from tests.support import finish, last_weights, open_run, tiny

PIXELS = np.random.default_rng(0).integers(256, size=(120, 8, 8, 1), dtype="u1")
LABELS = np.arange(120) % 2


@pytest.fixture
def as_if_large(tmp_path, monkeypatch):
    """Call it, and all data goes through a new cache, whose folder it returns."""

    def switch():
        monkeypatch.setattr(cache, "LEAST_BYTES", 0)
        monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path / "cache"))
        return tmp_path / "cache/decoded"

    return switch


def written(kind, root):
    root.mkdir()
    if kind == "folder":
        write_folder(root / "train", 150)
        write_folder(root / "test", 20, first=140)  # half of them are training images too
        Image.new("LA", (8, 9), (200, 128)).save(root / "train/post/transparent.png")
    elif kind == "parquet":
        splits = ["train"] * 140 + ["val"] * 10 + ["test"] * 10
        write_parquet(root / "a.parquet", [0, 1] * 80, split=splits)
        write_parquet(root / "b.parquet", [0, 1] * 80, first=160, split=splits[::-1])
    else:
        floats = np.random.default_rng(0).random((120, 3, 8, 10))
        np.savez_compressed(root / "a.npz", x_train=floats, y_train=np.sort(LABELS))
    return root


def plainly(source):
    def plain(value):
        if isinstance(value, Labelled):
            return value.images[:].tobytes(), value.labels.tolist(), value.marks().tolist()
        return value.tolist() if isinstance(value, np.ndarray) else value

    return {field.name: plain(getattr(source, field.name)) for field in dataclasses.fields(source)}


@pytest.mark.parametrize("kind", ["folder", "parquet", "npz"])
def test_the_cache_changes_nothing_and_a_second_launch_decodes_nothing(
    tmp_path, as_if_large, monkeypatch, capsys, kind
):
    root = written(kind, tmp_path / "data")
    in_memory, _, run_id = read(kind, root)
    as_if_large()
    first, _, first_id = read(kind, root)
    assert isinstance(first.train.images, CachedImages)
    assert (plainly(first), first_id) == (plainly(in_memory), run_id)
    assert "data: decoding" in capsys.readouterr().err

    monkeypatch.delattr(Image, "open")
    monkeypatch.delattr(cache, "in_parallel")
    monkeypatch.delattr(npz_members.Member, "__getitem__")
    second, _, second_id = read(kind, root)
    assert (plainly(second), second_id) == (plainly(in_memory), run_id)
    assert not capsys.readouterr().err
    assert len(pickle.dumps(second.train.images.file)) < 500


def test_a_run_on_cached_images_ends_with_the_same_weights(tmp_path, as_if_large):
    np.savez(tmp_path / "real.npz", x_train=PIXELS[:80], y_train=LABELS[:80])
    np.savez(tmp_path / "more.npz", image=PIXELS[60:], label=LABELS[60:])
    data = {"name": "npz", "path": str(tmp_path / "real.npz"), "val_split": "seeded"}
    extra = {"extra": {"path": str(tmp_path / "more.npz"), "share": 0.5}}

    def weights(name):
        for number, keys in enumerate((data | {"augment": True}, data | extra)):
            finish(open_run(tmp_path / f"{name}{number}", tiny(epochs=1) | {"data": keys}))
            yield last_weights(tmp_path / f"{name}{number}")

    in_memory = list(weights("memory"))
    folder = as_if_large()
    assert list(weights("disk")) == in_memory
    assert len(list(folder.iterdir())) == 2


def test_an_interrupted_decoding_goes_on_from_what_had_reached_the_disk(tmp_path, monkeypatch):
    file = CacheFile(tmp_path / "training.bytes", PIXELS.shape)
    starts = []

    def pieces_from(start):
        starts.append(start)
        for row in range(start, 120, 10):
            if row == 50 and len(starts) == 1:
                raise KeyboardInterrupt
            yield PIXELS[row : row + 10]

    monkeypatch.setattr(cache_files, "_SYNC_SECONDS", 0)
    with pytest.raises(KeyboardInterrupt):
        file.write(pieces_from)
    with next(tmp_path.glob("*.partial")).open("ab") as partial:
        partial.write(bytes(1000))  # as a power cut may leave it
    file.write(pieces_from)
    assert starts == [0, 50]
    assert np.array_equal(file.read(np.arange(120)), PIXELS)


def test_an_edit_is_seen_and_the_earlier_copy_goes_once_nothing_reads_it(tmp_path, as_if_large):
    folder = as_if_large()
    file = tmp_path / "a.npz"

    def read_after_saving(pixels):
        np.savez(file, x_train=pixels, y_train=LABELS)
        os.utime(file, (0, 0))
        return read("npz", file)[0]

    first = read_after_saving(PIXELS)
    second = read_after_saving(255 - PIXELS)
    assert np.array_equal(second.train.images[:], 255 - first.train.images[:])
    assert len(list(folder.iterdir())) == 2
    del first
    gc.collect()
    read("npz", file)
    assert list(folder.iterdir()) == [second.train.images.file.path.parent]


def test_a_copy_that_was_cut_short_is_decoded_again(tmp_path, as_if_large):
    as_if_large()
    np.savez(tmp_path / "a.npz", x_train=PIXELS, y_train=LABELS)
    whole = read("npz", tmp_path / "a.npz")[0]
    expected = plainly(whole)
    os.truncate(whole.train.images.file.path, 1000)
    with pytest.raises(InputError, match="cut short"):
        plainly(whole)
    assert plainly(read("npz", tmp_path / "a.npz")[0]) == expected


def test_a_broken_image_is_named_by_the_process_that_met_it(tmp_path, as_if_large):
    as_if_large()
    write_folder(tmp_path / "data")
    (tmp_path / "data/bar/003.png").write_bytes(b"no picture")
    with pytest.raises(InputError, match=r"^data: .*003.png is not a readable image"):
        read("folder", tmp_path / "data", image_size=8)


def test_a_cache_that_cannot_be_written_is_said_plainly(tmp_path, as_if_large):
    as_if_large().parent.touch()
    np.savez(tmp_path / "a.npz", x_train=PIXELS, y_train=LABELS)
    with pytest.raises(InputError, match="Set BLACKSMITH_CACHE to another folder"):
        read("npz", tmp_path / "a.npz")


@given(st.sets(st.integers(0, 11), max_size=11))
def test_every_extra_image_is_drawn_but_those_that_are_barred(barred):
    extra = Extra(Labelled(PIXELS[:12], LABELS[:12]), np.array(sorted(barred), int), 1)
    drawn = extra.draw(500, torch.Generator().manual_seed(0))
    assert set(drawn.tolist()) == set(range(12)) - barred
