"""`blacksmith inspect`, and the choice of runs by their recipe and seed."""

import io

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import blacksmith
from blacksmith.sweeps.storage.choosing import runs_in
from blacksmith.trainable.evaluation.subject import Subject
from blacksmith.trainable.run.assets import Assets
from tests.support import command, grid_without_ray, tiny


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    keys = {"base": tiny(epochs=5), "grid": {"method": ["fgsm_rs", "natural"]}, "seeds": [0, 1]}
    grid_without_ray(keys, folder)
    return folder


def run_of(sweep, recipe, seed):
    (run,) = runs_in(sweep, recipe, seed)
    return run.folder


def csv(*arguments):
    done = command("inspect", *arguments, "--format", "csv")
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out))


def test_accuracy_by_class_is_that_of_the_models(sweep):
    figures = csv("classes", sweep).query("method == 'natural' and metric == 'clean'")
    folders = [str(run_of(sweep, "natural", seed).store) for seed in (0, 1)]
    images, labels = blacksmith.load_test_data(folders[0])
    right = torch.stack([blacksmith.load_model(f)(images).argmax(1) == labels for f in folders])
    for number, row in zip(labels.unique(), figures.itertuples(), strict=True):
        assert row.test_class == f"{number} ({(labels == number).sum()} images)"
        assert row.mean == pytest.approx(100 * float(right[:, labels == number].float().mean()))
    assert "collapsed" in command("inspect", "classes", sweep, "--recipe", "fgsm_rs").out


def test_transfer_has_each_run_s_own_test_on_its_diagonal(sweep):
    figures = csv("transfer", sweep).set_index(["attacked", "tested"])["accuracy"]
    stored = blacksmith.load(sweep).runs.query("seed == 0").set_index("method")
    for method in stored.index:
        name = f"{method} seed=0"
        assert figures["no attack", name] == pytest.approx(100 * stored["clean"][method])
        assert figures[name, name] == pytest.approx(100 * stored["pgd10"][method])
    source, target = (str(run_of(sweep, recipe, 0).store) for recipe in ("natural", "fgsm_rs"))
    images, labels = blacksmith.load_test_data(source)
    points = blacksmith.attack(blacksmith.load_model(source), images, labels, 0.1, batch_size=32)
    model = blacksmith.load_model(target)
    held = (model(points).argmax(1) == labels) & (model(images).argmax(1) == labels)
    assert figures["natural seed=0", "fgsm_rs seed=0"] == pytest.approx(100 * int(held.sum()) / 40)
    assert "natural seed=1" in command("inspect", "transfer", sweep, "--recipe", "natural").out


def test_transfer_between_other_problems_is_refused(sweep, tmp_path):
    blacksmith.train(tiny(epsilon=0.2, epochs=1), out=tmp_path)
    done = command("inspect", "transfer", sweep, tmp_path)
    assert (done.code, "differ in their norm or their ε" in done.err) == (2, True)


def test_the_loss_surface_runs_from_the_clean_loss_to_that_of_fgsm(sweep):
    folder = run_of(sweep, "natural", 0)
    subject = Subject(folder, "selected", 16, Assets())
    model = blacksmith.load_model(str(folder.store))
    ends = (subject.images, blacksmith.attack(model, subject.images, subject.labels, 0.1, "fgsm"))
    losses = [torch.nn.functional.cross_entropy(model(x), subject.labels).item() for x in ends]
    surface = subject.loss_surface(np.array([0, 1]), np.array([0, 1]))
    assert surface[0].tolist() == pytest.approx(losses, rel=1e-4)
    assert surface[1, 0] < surface[0, 1]


def test_the_pictures_are_written(sweep, tmp_path):
    command("inspect", "loss", sweep, "--images", 8, "--out", tmp_path / "loss.png")
    assert Image.open(tmp_path / "loss.png").width == 2 * 3 * 130
    command(
        "inspect",
        "images",
        sweep,
        "--recipe",
        "natural",
        "--images",
        3,
        "--out",
        tmp_path / "a.pdf",
    )
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "2 runs fit: fgsm_rs seed=0, natural seed=0. Choose one with --recipe"),
        (["--recipe", "fgsm"], "Choose from: fgsm_rs, natural"),
        (["--recipe", "natural", "--seed", 7], "the runs have the seeds 0, 1"),
        (["--recipe", "natural", "--out", "a.gif"], "ends in .png or .pdf"),
        (["--recipe", "natural", "--weights", "first"], "Choose from: selected, best, last"),
    ],
)
def test_a_bad_choice_is_refused(sweep, options, message):
    done = command("inspect", "images", sweep, *options)
    assert (done.code, message in done.err) == (2, True), done.err
