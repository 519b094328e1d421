"""Data that comes as arrays: .npz files, MNIST, Fashion-MNIST and SVHN."""

import gzip
import shutil

import numpy as np
import pytest
from scipy.io import savemat

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.loading import load_source
from blacksmith.trainable.data.mnist import INSTALLED_FASHION
from blacksmith.trainable.run.settings import parse_settings
from tests.support import TINY, free_port

IMAGES = np.random.RandomState(0).randint(0, 256, (130, 8, 8, 3), dtype=np.uint8)
LABELS = np.arange(130) % 10
GREY = IMAGES[..., 0]


def load(name, path=None, **keys):
    data = {"name": name, **({"path": str(path)} if path else {}), **keys}
    return load_source(parse_settings(TINY | {"data": data}).data)


def npz(folder, images=IMAGES, labels=LABELS, **changes):
    arrays = {"x_train": images[:100], "y_train": labels[:100]}
    arrays |= {"x_test": images[100:], "y_test": labels[100:]} | changes
    np.savez(folder / "data.npz", **{k: v for k, v in arrays.items() if v is not None})
    return folder / "data.npz"


@pytest.mark.parametrize(
    ("images", "labels", "expected"),
    [
        (IMAGES.transpose(0, 3, 1, 2), LABELS, IMAGES),
        (IMAGES / 255, LABELS[:, None].astype(np.uint8), IMAGES),
        ((IMAGES / 255).astype(np.float16), np.eye(10)[LABELS], IMAGES),
        (IMAGES.astype(np.int64), LABELS.astype(float), IMAGES),
        (GREY, LABELS, GREY[..., None]),
        (GREY[:, None] / np.float32(255), LABELS, GREY[..., None]),
    ],
)
def test_every_layout_gives_the_same_images_and_the_same_id(tmp_path, images, labels, expected):
    plain = load("npz", npz(tmp_path, expected))
    source = load("npz", npz(tmp_path, images, labels))
    assert np.array_equal(source.test.images, expected[100:])
    assert np.array_equal(source.train.images, plain.train.images)
    assert source.test.labels.tolist() == LABELS[100:].tolist()
    assert source.content == plain.content


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": IMAGES / 127.5 - 1}, "pixel_range"),
        ({"images": IMAGES.astype(float)}, "pixel_range"),
        ({"images": IMAGES // 128}, "are black"),
        ({"images": np.full(IMAGES.shape, np.nan)}, "outside"),
        ({"images": IMAGES.reshape(130, -1)}, "Expected N×H×W"),
        ({"x_test": IMAGES[100:] / 255}, "Store both alike"),
        ({"x_test": GREY[100:]}, "different shapes"),
        ({"y_test": None}, "lacks y_test"),
        ({"y_test": LABELS[:29]}, "30 images, but y_test has 29"),
        ({"y_test": LABELS[100:] + 1}, "label 10, which no training image has"),
        ({"labels": LABELS / 3}, "neither whole numbers nor names"),
        ({"labels": LABELS.astype(object)}, "plain arrays"),
    ],
)
def test_an_ambiguous_or_broken_file_is_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        load("npz", npz(tmp_path, **changes))


def test_pixel_range_settles_other_scales(tmp_path):
    source = load("npz", npz(tmp_path, IMAGES / 127.5 - 1), pixel_range=[-1, 1])
    assert np.array_equal(source.test.images, IMAGES[100:])


def write_idx(file, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    content = header + array.astype(np.uint8).tobytes()
    file.write_bytes(gzip.compress(content) if file.suffix == ".gz" else content)


@pytest.mark.parametrize("ending", ["-idx{}-ubyte.gz", ".idx{}-ubyte"])
def test_idx_files_packed_or_not(tmp_path, ending):
    for split, rows in (("train", slice(100)), ("t10k", slice(100, None))):
        write_idx(tmp_path / f"{split}-images{ending.format(3)}", GREY[rows])
        write_idx(tmp_path / f"{split}-labels{ending.format(1)}", LABELS[rows])
    source = load("fashion-mnist", tmp_path)
    assert np.array_equal(source.test.images[..., 0], GREY[100:])
    assert source.shape.class_names[1] == "Trouser"
    assert source.content is not None, "other images must not share the published ones' ids"

    file = tmp_path / f"train-images{ending.format(3)}"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="not a whole IDX file"):
        load("mnist", tmp_path)


def test_svhn_s_layout_and_its_label_for_zero(tmp_path):
    for split, rows in (("train", slice(100)), ("test", slice(100, None))):
        labels = np.where(LABELS[rows] == 0, 10, LABELS[rows])[:, None]
        savemat(
            tmp_path / f"{split}_32x32.mat", {"X": np.moveaxis(IMAGES[rows], 0, 3), "y": labels}
        )
    source = load("svhn", tmp_path)
    assert np.array_equal(source.test.images, IMAGES[100:])
    assert source.test.labels.tolist() == LABELS[100:].tolist()


@pytest.mark.parametrize("name", ["mnist", "npz"])
def test_mnist_keeps_its_published_order(shared, name):
    file = shared / "data/mnist/mnist.npz"
    source = load(name, file)
    assert np.array_equal(source.test.images[:][..., 0], np.load(file)["x_test"])
    assert (source.content is None) == (name == "mnist")
    assert (source.mean, source.std) == ((0.1307,), (0.3081,))
    with pytest.raises(InputError, match="holds mnist, not fashion-mnist"):
        load("fashion-mnist", file)


@pytest.mark.skipif(not INSTALLED_FASHION.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_an_installed_fashion_mnist_needs_no_download():
    source = load("fashion-mnist")
    assert np.bincount(source.train.labels).tolist() == [6000] * 10
    assert (source.content, source.mean, source.std) == (None, (0.286,), (0.353,))


@pytest.mark.skipif(not INSTALLED_FASHION.is_dir(), reason="dataset-fashion-mnist is not installed")
def test_without_a_network_it_says_which_files_to_fetch_and_where_to(tmp_path, monkeypatch):
    silent = f"http://127.0.0.1:{free_port()}/"
    monkeypatch.setattr("torchvision.datasets.FashionMNIST.mirrors", [silent])
    # Debian compresses the files anew, so they lack the checksums of the published ones.
    resources = [(file.name, None) for file in INSTALLED_FASHION.iterdir()]
    monkeypatch.setattr("torchvision.datasets.FashionMNIST.resources", resources)
    monkeypatch.setattr("blacksmith.trainable.data.mnist.INSTALLED_FASHION", tmp_path / "none")
    monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="refused") as refusal:
        load("fashion-mnist")
    addresses, _, folder = str(refusal.value).partition("or fetch ")[2].partition(" into ")
    for address in addresses.split(", "):
        shutil.copy(INSTALLED_FASHION / address.removeprefix(silent), folder)
    assert len(load("fashion-mnist").train.labels) == 60_000
