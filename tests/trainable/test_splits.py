"""The splits are the user's, however the files are named and ordered."""

import hashlib
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from blacksmith.common.errors import InputError
from tests.pictures import CLASSES, drawing, grey, identities, read, write_folder, write_parquet
from tests.support import command

TRAIN_NAMES = ["train", "Training", "TRAIN", "train_set", "seg_train", "trainData", "train2017"]
TEST_NAMES = ["test", "Test", "Testing", "testing", "test-images", "seg_test", "val", "Valid"]


def sizes(splits):
    return [len(split.labels) for split in splits]


def assert_disjoint_with_every_class(splits, counts):
    found = [identities(split) for split in splits]
    assert len({image for split in found for image in split}) == sum(sizes(splits)) == sum(counts)
    for split, images in zip(splits, found, strict=True):
        assert [label for label, _ in images] == split.labels.tolist()
        assert set(split.labels) == set(range(len(counts)))


@pytest.mark.parametrize(
    ("train", "test"), [("Training", "Test"), ("Training", "Testing"), ("train", "testing")]
)
def test_other_names_for_splits(tmp_path, train, test):
    write_folder(tmp_path / train)
    write_folder(tmp_path / test, 7, first=20)
    source, splits, _ = read("folder", tmp_path)
    assert (source.shape.class_names, sizes(splits)) == (["bar", "post"], [36, 4, 14])


@given(st.sampled_from(TRAIN_NAMES), st.sampled_from(TEST_NAMES))
def test_any_spelling_of_the_folders_is_the_same_data(tmp_path_factory, train, test):
    ids = []
    for names in (("train", "test"), (train, test)):
        root = tmp_path_factory.mktemp("spelled")
        write_folder(root / names[0], 10)
        write_folder(root / names[1], 2, first=10)
        _, splits, run_id = read("folder", root)
        assert_disjoint_with_every_class(splits, [12, 12])
        ids.append(run_id)
    assert ids[0] == ids[1]


@given(
    counts=st.lists(st.integers(3, 40), min_size=2, max_size=4).filter(
        lambda counts: sum(counts) >= 12 * len(counts)
    ),
    swaps=st.sampled_from([0, 1, 3, 1000]),
    shards=st.integers(1, 4),
    seed=st.integers(0, 99),
)
def test_any_order_and_sharding_gives_disjoint_splits_with_every_class(
    tmp_path_factory, counts, swaps, shards, seed
):
    root, chance = tmp_path_factory.mktemp("shards"), np.random.RandomState(seed)
    labels = np.repeat(chance.permutation(len(counts)), counts)
    for first, second in chance.randint(len(labels), size=(swaps, 2)):
        labels[[first, second]] = labels[[second, first]]
    for shard, rows in enumerate(np.array_split(np.arange(len(labels)), shards)):
        write_parquet(root / f"train-{shard}.parquet", labels[rows].tolist(), first=rows[0])
    assert_disjoint_with_every_class(read("parquet", root)[1], counts)


def test_nearly_sorted_parquet_has_both_classes_in_each_split_and_a_new_id(tmp_path):
    write_parquet(tmp_path / "all.parquet", [0] * 30 + [1] + [0] * 20 + [1] * 49)
    source, splits, _ = read("parquet", tmp_path / "all.parquet")
    assert [np.bincount(split.labels).tolist() for split in splits] == [[41, 40], [4, 5], [5, 5]]
    released = content_digest(tmp_path / "all.parquet")
    assert source.content != released


def content_digest(*files):
    """As release 0.1 gave it."""
    parts = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
    return hashlib.sha256(parts).hexdigest()[:16]


def test_shuffled_data_keeps_its_order_and_its_digest(tmp_path):
    labels = np.random.RandomState(0).randint(3, size=400).tolist()
    write_parquet(tmp_path / "all.parquet", labels)
    source, splits, _ = read("parquet", tmp_path / "all.parquet")
    assert np.concatenate([split.labels for split in splits]).tolist() == labels
    assert source.content == content_digest(tmp_path / "all.parquet")


def test_the_first_images_of_a_drifting_test_split_hold_every_class(tmp_path):
    write_parquet(tmp_path / "train.parquet", [0, 1, 2, 3] * 15)
    write_parquet(tmp_path / "test.parquet", [0, 1] * 30 + [2, 3] * 30, first=60)
    assert set(read("parquet", tmp_path, test_size=8)[1].test.labels) == {0, 1, 2, 3}


@pytest.mark.parametrize("inside", ["", "images"])
def test_an_unlabelled_test_folder_beside_a_labelled_val(tmp_path, inside):
    write_folder(tmp_path / "train")
    write_folder(tmp_path / "val", 7, first=20)
    (tmp_path / "test" / inside).mkdir(parents=True)
    grey(drawing(0, 99)).save(tmp_path / "test" / inside / "99.png")
    source, splits, _ = read("folder", tmp_path)
    assert sizes(splits) == [36, 4, 14]
    assert "tested on val/" in " ".join(source.notes)


@pytest.mark.parametrize(
    "classes", [["bar", "post", "train"], ["freight_train", "oar", "test_tube"]]
)
def test_a_class_may_be_called_as_a_split_is(tmp_path, classes):
    write_folder(tmp_path, classes=classes)
    assert read("folder", tmp_path)[0].shape.class_names == classes


@pytest.mark.parametrize(
    ("folders", "message", "splits"),
    [
        (
            ["Entrenamiento", "Prueba"],
            "splits or classes",
            {"train": "Entrenamiento", "test": "Prueba"},
        ),
        (["train", "unseen"], "data.splits.test=unseen", {"test": "unseen"}),
        (
            ["train_a", "train_b"],
            "could be the train split",
            {"train": "train_a", "test": "train_b"},
        ),
        (["val", "test"], "no training split", {"train": "val"}),
    ],
)
def test_an_ambiguous_layout_names_the_key_that_settles_it(tmp_path, folders, message, splits):
    write_folder(tmp_path / folders[0])
    write_folder(tmp_path / folders[1], 7, first=20)
    with pytest.raises(InputError, match=message):
        read("folder", tmp_path)
    assert sizes(read("folder", tmp_path, splits=splits)[1]) == [36, 4, 14]


def test_splits_without_class_folders_do_not_become_classes(tmp_path):
    write_folder(tmp_path, classes=["Test", "Training"])
    with pytest.raises(InputError, match="no training split with a folder for each class"):
        read("folder", tmp_path)
    assert read("folder", tmp_path, splits=False)[0].shape.classes == 2


def test_a_split_that_lacks_most_classes_is_refused(tmp_path):
    write_folder(tmp_path / "train", classes=[*CLASSES, "wire"])
    write_folder(tmp_path / "test", 7, first=20, classes=["bar"])
    with pytest.raises(InputError, match="7 test images hold only 1 of the 3 classes"):
        read("folder", tmp_path)


def test_splits_that_are_the_same_files_are_refused(tmp_path):
    write_folder(tmp_path / "folders/train")
    (tmp_path / "folders/test").symlink_to("train")
    write_parquet(tmp_path / "tables/train.parquet", [0, 1] * 20)
    shutil.copy(tmp_path / "tables/train.parquet", tmp_path / "tables/test.parquet")
    for name, path in (("folder", "folders"), ("parquet", "tables")):
        with pytest.raises(InputError, match="same file"):
            read(name, tmp_path / path)
        assert sizes(read(name, tmp_path / path, splits={"test": None})[1]) == [33, 3, 4]


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train_test/train-00000", "train_test/test-00000"),
        ("Training", "Testing"),
        ("default/train/0000", "default/test/0000"),
        ("test/train-0", "test/test-0"),
    ],
)
def test_a_parquet_file_is_in_one_split(tmp_path, train, test):
    write_parquet(tmp_path / f"{train}.parquet", [0, 1] * 20)
    write_parquet(tmp_path / f"{test}.parquet", [0, 1] * 7, first=40)
    assert sizes(read("parquet", tmp_path)[1]) == [36, 4, 14]


def test_a_split_column_divides_one_parquet_file(tmp_path):
    write_parquet(tmp_path / "all.parquet", [0, 1] * 27, split=["test"] * 14 + ["train"] * 40)
    test = read("parquet", tmp_path / "all.parquet")[1].test
    assert [number for _, number in identities(test)] == list(range(14))


def test_test_labels_of_minus_one_beside_a_labelled_validation_file(tmp_path):
    write_parquet(tmp_path / "train-00000.parquet", [0, 1] * 20)
    write_parquet(tmp_path / "validation-00000.parquet", [0, 1] * 7, first=40)
    write_parquet(tmp_path / "test-00000.parquet", [-1] * 5, first=54)
    source, splits, _ = read("parquet", tmp_path)
    assert sizes(splits) == [36, 4, 14]
    assert "tested on validation-00000.parquet" in " ".join(source.notes)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([[0], [1], [0, 1], [1]] * 10, "one label per image"),
        ([0.0, 1.0] * 18 + [float("nan")] * 4, "row 36 of .* has no label"),
        ([0.25, 0.5] * 20, "0.25, which is no class"),
    ],
)
def test_labels_that_are_no_classes_are_refused(tmp_path, labels, message):
    write_parquet(tmp_path / "all.parquet", labels)
    with pytest.raises(InputError, match=message):
        read("parquet", tmp_path / "all.parquet")


def test_what_was_found_is_printed_before_training(tmp_path):
    write_folder(tmp_path / "data", 10, suffix="jpg", quality=100)
    write_folder(tmp_path / "data", 30, first=10, suffix="jfif", format="PNG")
    (tmp_path / "data/bar/scan.heic").touch()
    settings = "model=small_cnn method=natural epsilon=0.1 epochs=1 data.name=folder".split()
    done = command("train", *settings, f"data.path={tmp_path}/data", "--out", tmp_path / "out")
    before = done.err.partition("epoch 1/1")[0]
    assert "2 classes (bar, post), with 65 training, 7 validation and 8 test images" in before
    assert "not images in a class folder: 1 (1 .heic)" in before
