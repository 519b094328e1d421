"""`init`: a run that starts from another's weights."""

import shutil

import numpy as np
import pytest
import torch

import blacksmith
from blacksmith.trainable.run.assets import Assets
from tests.support import grid_without_ray, open_run, sweep_file, tiny


@pytest.fixture(scope="module")
def parent(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parent")
    blacksmith.train(tiny(), out=folder)
    return folder


def start_of(settings):
    assets = Assets()
    spec = assets.identify(assets.parse(settings))
    return spec.id, assets.initial_network(spec.settings).state_dict()


def test_a_run_its_copy_and_its_export_are_the_same_start(parent, tmp_path):
    program, weights, _ = blacksmith.export(parent, tmp_path / "exported")
    copy = shutil.copytree(parent, tmp_path / "copy")
    expected = blacksmith.load_model(parent).state_dict()
    ids = set()
    for init in (parent, copy, program.parent, program, weights):
        run_id, state = start_of(tiny(init=str(init), seed=5))
        torch.testing.assert_close(state, expected, atol=0, rtol=0)
        ids.add(run_id)
    assert len(ids) == 1
    assert start_of(tiny(seed=5))[0] not in ids


@pytest.mark.parametrize("classes", [list("abc"), list("abcdefghij")])
def test_other_classes_get_a_new_head_and_keep_all_else(parent, tmp_path, classes):
    images = np.random.RandomState(0).randint(256, size=(150, 8, 8), dtype=np.uint8)
    np.savez(tmp_path / "a.npz", x_train=images, y_train=np.resize(classes, 150))
    settings = tiny(init=str(parent)) | {"data": {"name": "npz", "path": str(tmp_path / "a.npz")}}
    theirs = blacksmith.load_model(parent).state_dict()
    for key, value in start_of(settings)[1].items():
        assert torch.equal(value, theirs[key]) != key.startswith("body.head"), key
    assets = Assets()
    assert (
        "head starts afresh" in assets.warnings(assets.identify(assets.parse(settings)).settings)[0]
    )


def test_a_sweep_takes_the_parent_s_model_and_its_table_shows_the_parent(parent, tmp_path):
    shutil.copytree(parent, tmp_path / "first")
    second = blacksmith.train(tiny(method="pgd2"), out=tmp_path / "second").runs.iloc[0]
    base = {key: value for key, value in tiny(optimizer={"lr": 1e-9}).items() if key != "model"}
    file = sweep_file(tmp_path, base=base | {"epochs": 1}, grid={"init": ["first", "second"]})
    result = grid_without_ray(file, tmp_path / "out")
    child = blacksmith.load_model(tmp_path / "out/runs" / result.runs["run_id"][1])
    torch.testing.assert_close(
        child.body.head.weight, blacksmith.load_model(tmp_path / "second").body.head.weight
    )
    table = blacksmith.report(tmp_path / "out")
    assert f"pgd2 {second['run_id'][:8]} epoch {second['selected_epoch']}" in table
    assert "leaves out the parent's" in table
    assert blacksmith.summarize(tmp_path / "out", pool="parent", metrics="clean")["n"].tolist() == [
        2
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "small_vit"}, "do not fit small_vit"),
        ({"model": {"args": {"width": 8}}}, r"'features.0.weight' is \(16, 1, 3, 3\) there"),
        ({"model": {"normalize": False}}, "another normalisation"),
        ({"init": "s3://me:secret@bucket/run"}, "give credentials in the environment"),
        ({"init": "nowhere"}, "is not the folder of a run or of an exported model"),
    ],
)
def test_a_parent_that_does_not_fit_is_refused(parent, changes, message):
    with pytest.raises(blacksmith.InputError, match=message):
        start_of(tiny(**{"init": str(parent)} | changes))


def test_an_unfinished_parent_is_refused(tmp_path):
    open_run(tmp_path, tiny()).advance()
    with pytest.raises(blacksmith.InputError, match="no final weights: the run is unfinished"):
        start_of(tiny(init=str(tmp_path)))
