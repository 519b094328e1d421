import hashlib
import io
import pickle
import shutil
import socket
import threading
import urllib.request
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import datasets
from torchvision.transforms import functional

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.trainable.data import published, tiny_imagenet
from blacksmith.trainable.data.batches import TrainingBatches, crop_and_flip
from blacksmith.trainable.data.source import Labelled
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.runtime.randomness import CPU
from tests.pictures import write_folder
from tests.support import (
    command,
    tiny,
)


def settings_of(**data):
    return parse_settings(tiny() | {"data": data})


def source_of(**data):
    return Assets().source(settings_of(**data).data)


def picture(file, shade, mode="RGB", size=(8, 8)):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.new("L", size, shade).convert(mode).save(file)


@pytest.fixture
def photos(tmp_path):
    root = tmp_path / "my phötos"
    kinds = [("RGB", (8, 8)), ("L", (12, 9)), ("RGBA", (8, 20)), ("P", (8, 8))] * 3
    for split, brighter in (("train", 0), ("test", 30)):
        for name, shade in (("cat", 10 + brighter), ("dög", 200 + brighter)):
            for number, (mode, size) in enumerate(kinds):
                picture(root / split / name / f"{number}.PNG", shade + number, mode, size)
    for stray in (".DS_Store", "train/.DS_Store", "train/cat/._0.png", "train/cat/Thumbs.db"):
        (root / stray).write_bytes(b"\0")
    return root


def test_ordinary_folders_just_work(photos, monkeypatch):
    monkeypatch.setenv("HOME", str(photos.parent))
    source = source_of(name="folder", path="~/my phötos")
    assert source.shape.class_names == ["cat", "dög"]
    assert source.train.images.shape == (24, 8, 8, 3)
    assert ((source.train.images > 100).all((1, 2, 3)) == source.train.labels).all()
    assert set(source.train.labels[:2]) == set(source.train.labels[-2:]) == {0, 1}


def test_an_id_follows_the_content_and_not_the_path(photos):
    def id_at(path):
        return Assets().identify(settings_of(name="folder", path=str(path))).id

    copy = shutil.copytree(photos, photos.with_name("copy"))
    assert id_at(copy) == id_at(photos)
    picture(copy / "train/cat/0.PNG", 11)
    assert id_at(copy) != id_at(photos)


def test_a_corrupt_image_is_named(photos):
    file = photos / "train/cat/3.PNG"
    file.write_bytes(file.read_bytes()[:40])
    with pytest.raises(InputError, match=r"cat/3\.PNG is not a readable image"):
        source_of(name="folder", path=str(photos))


def test_an_empty_class_is_named(photos):
    (photos / "train/emu").mkdir()
    with pytest.raises(InputError, match="emu holds no images"):
        source_of(name="folder", path=str(photos))


def test_parquet_in_the_hugging_face_layout(tmp_path):
    def encoded(shade):
        content = io.BytesIO()
        Image.new("RGB", (8, 8), (shade,) * 3).save(content, "PNG")
        return {"bytes": content.getvalue(), "path": None}

    (tmp_path / "data").mkdir()
    for split, labels in (("train", [0, 2, 1, 2, 0, 1]), ("test", [2, 0])):
        images = [encoded(50 * label + (split == "test")) for label in labels]
        table = pa.table({"image": images, "label": labels})
        pq.write_table(table, tmp_path / f"data/{split}-00000-of-00001.parquet")
    source = source_of(name="parquet", path=str(tmp_path))
    assert source.train.images[:, 0, 0, 0].tolist() == [0, 100, 50, 100, 0, 50]
    assert sorted(source.test.labels.tolist()) == [0, 2]


def test_cifar_is_unpickled_only_under_its_published_checksums(tmp_path, monkeypatch):
    folder = tmp_path / datasets.CIFAR10.base_folder
    folder.mkdir()
    planes = np.repeat(np.arange(30, dtype=np.uint8).reshape(10, 3), 1024, axis=1)
    batch = pickle.dumps({"data": planes, "labels": list(range(10))})
    meta = pickle.dumps({"label_names": list("abcdefghij")})
    for name, _ in datasets.CIFAR10.train_list + datasets.CIFAR10.test_list:
        (folder / name).write_bytes(batch)
    (folder / "batches.meta").write_bytes(meta)
    with pytest.raises(InputError, match="published checksums"):
        source_of(name="cifar10", path=str(tmp_path))

    for part in ("train_list", "test_list"):
        sums = [
            [name, hashlib.md5(batch).hexdigest()] for name, _ in getattr(datasets.CIFAR10, part)
        ]
        monkeypatch.setattr(datasets.CIFAR10, part, sums)
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", hashlib.md5(meta).hexdigest())
    source = source_of(name="cifar10", path=str(folder))
    assert source.train.images.shape == (50, 32, 32, 3)
    assert source.train.images[1, 5, 5].tolist() == [3, 4, 5]


def test_tiny_imagenet_from_its_folder_and_from_its_archive(tmp_path, monkeypatch):
    root = tmp_path / "tiny-imagenet-200"
    for name, shade in (("n02", 200), ("n01", 10)):
        for number in range(4):
            picture(root / f"train/{name}/images/{number}.JPEG", shade, "L")
        (root / f"train/{name}/{name}_boxes.txt").write_text("0 0 1 1")
        picture(root / f"val/images/val_{shade}.JPEG", shade)
    (root / "val/val_annotations.txt").write_text("val_200.JPEG\tn02\t0\r\nval_10.JPEG\tn01\t0\r\n")
    archive = tmp_path / shutil.make_archive(str(tmp_path / "tiny"), "zip", tmp_path, root.name)
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(tiny_imagenet, "URL", f"http://127.0.0.1:{server.server_port}/tiny.zip")
    monkeypatch.setattr(tiny_imagenet, "MD5", hashlib.md5(archive.read_bytes()).hexdigest())
    monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path / "cache"))
    sources = [source_of(name="tiny-imagenet", path=str(root)), source_of(name="tiny-imagenet")]
    server.shutdown()
    server.server_close()
    for source in [*sources, source_of(name="tiny-imagenet")]:
        assert source.shape.class_names == ["n01", "n02"]
        assert ((source.test.images > 100).all((1, 2, 3)) == source.test.labels).all()


@pytest.mark.parametrize("val_split", ["last", "seeded"])
def test_the_splits_share_no_image(val_split):
    data = settings_of(name="digits", val_split=val_split).data
    splits, other_seed = (Assets().source(data).split(data, seed) for seed in (0, 1))
    assert [len(split.labels) for split in splits] == [1408, 256, 133]
    assert len({image.tobytes() for split in splits for image in split.images}) == 1797
    is_same = np.array_equal(splits.validation.images, other_seed.validation.images)
    assert is_same == (val_split == "last")


@given(st.integers(0, 4), st.integers(0, 4), st.booleans())
def test_batch_augmentation_equals_torchvision_s(top, left, flip):
    image = torch.arange(3 * 36, dtype=torch.uint8).view(3, 6, 6)
    theirs = functional.crop(functional.pad(image, 2), top, left, 6, 6)
    ours = crop_and_flip(
        image.permute(1, 2, 0)[None], 2, torch.tensor([[top, left]]), torch.tensor([flip])
    )
    assert torch.equal(ours[0].permute(2, 0, 1), functional.hflip(theirs) if flip else theirs)


def test_an_epoch_holds_each_sample_once_in_a_new_order():
    split = Labelled(np.zeros((10, 8, 8, 1), np.uint8), np.arange(10))
    batches = TrainingBatches(split, 4, True, 0, CPU)
    first, second = (torch.cat([b.labels for b in batches.of_epoch(e)]).tolist() for e in (0, 1))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(10))


def test_a_label_names_local_data_and_changes_no_id(tmp_path):
    write_folder(tmp_path / "images")
    data = {"name": "folder", "path": str(tmp_path / "images")}
    ids = set()
    for label in (None, "My lines"):
        runs = blacksmith.train(
            tiny(epochs=1) | {"data": data | {"label": label}}, out=tmp_path / "run"
        ).runs
        ids.add(runs["run_id"][0])
    assert (len(ids), runs["dataset"][0]) == (1, "My lines")
    assert "Results on My lines" in command("report", tmp_path / "run", "--format", "latex").out


def test_a_stalled_download_fails_and_frees_the_cache(monkeypatch):
    monkeypatch.setattr(published, "_STALL_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(InputError, match="timed out"), published.downloading("stalled", []):
            direct.open(address)
    assert socket.getdefaulttimeout() is None
