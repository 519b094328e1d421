"""The L2 threat model, from the settings to the table, against torchattacks and AutoAttack."""

import copy

import pytest
import torch
import torchattacks
from hypothesis import given
from hypothesis import strategies as st
from pyautoattack import AutoAttack

import blacksmith
from blacksmith.trainable.attacks.autoattack import SEED
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.runtime.randomness import HostDraws, generator
from blacksmith.trainable.threat import L2
from tests.support import COLLAPSING, command, finish, open_run, tiny

EPSILON = 1.0
WITH_A_FORM = (
    "natural fgsm_at fgsm_rs n_fgsm free_at pgd2 pgd10 pgd_at pgd_at_wa blacksmith blacksmith_rs "
    "trades at_awp trades_awp"
).split()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("l2")
    settings = COLLAPSING | {"method": "pgd2", "epochs": 3, "norm": "l2", "epsilon": EPSILON}
    blacksmith.train(settings | {"evaluate": ["fgsm", "pgd20"]}, out=folder)
    return folder


@pytest.fixture(scope="module")
def tested(run):
    return blacksmith.load_model(run), *blacksmith.load_test_data(run)


def lengths(changes):
    return changes.flatten(1).norm(dim=1)


@given(st.floats(1e-2, 5), st.integers(0, 99))
def test_starts_and_projections_stay_in_the_ball_and_among_the_pixels(epsilon, seed):
    threat, draws = L2(epsilon), HostDraws(generator(seed))
    images = draws.uniform((4, 3, 5, 5))
    stepped = threat.step(images, draws.normal(images.shape), 3 * epsilon)
    assert lengths(stepped - images).tolist() == pytest.approx([3 * epsilon] * 4, rel=1e-4)
    for points in (threat.random_start(images, draws), threat.project(stepped, images)):
        assert lengths(points - images).max() <= epsilon + 1e-5
        assert 0 <= points.min() <= points.max() <= 1
        torch.testing.assert_close(threat.project(points, images), points)
    assert torch.equal(threat.step(images, 0 * images, 1), images)


def test_pgd_is_as_strong_as_that_of_torchattacks(tested):
    model, x, y = tested
    ours = blacksmith.evaluate_model(model, x, y, EPSILON, ["pgd20"], norm="l2").accuracy
    with torch.random.fork_rng():
        torch.manual_seed(0)
        points = torchattacks.PGDL2(copy.deepcopy(model), EPSILON, EPSILON / 4, steps=20)(x, y)
    theirs = float((model(points).argmax(1) == y).float().mean())
    assert 0.2 < ours["pgd20"] <= theirs + 0.01 < ours["clean"] - 0.1


@pytest.mark.slow
def test_autoattack_equals_a_direct_call(tested):
    model, x, y = tested
    by_pgd = blacksmith.evaluate_model(model, x, y, EPSILON, "pgd20", norm="l2").robust["pgd20"]
    is_right = model(x).argmax(1) == y
    confident = (model(x).softmax(1).amax(1) * by_pgd).argmax(0, keepdim=True)
    chosen = torch.cat([confident, (is_right & ~by_pgd).nonzero()[:2, 0]])
    x, y = x[chosen].flatten().view(3, *x.shape[1:]), y[chosen]
    direct = AutoAttack(copy.deepcopy(model), norm="L2", eps=EPSILON, seed=SEED, version="standard")
    _, predicted = direct.run_standard_evaluation(x, y, batch_size=3)
    ours = blacksmith.evaluate_model(model, x, y, EPSILON, "autoattack", norm="l2")
    assert 0 < (predicted == y).sum() < 3
    assert torch.equal(ours.robust["autoattack"], predicted == y)


def test_the_probe_and_the_stored_tests_are_in_the_run_s_norm(run, tested):
    row = blacksmith.load(run).runs.iloc[0]
    found = blacksmith.evaluate_model(*tested, EPSILON, ["fgsm", "pgd20"], norm="l2", batch_size=64)
    assert [row["fgsm"], row["pgd20"]] == [found.accuracy["fgsm"], found.accuracy["pgd20"]]
    assert 0.2 < row["val_pgd"] < row["val_clean"] - 0.1  # at this radius, L∞ would leave nothing
    assert "ε = 1, L2)" in blacksmith.report(run)
    assert "norm" in blacksmith.summarize(run)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", ["clean", "fgsm", "pgd5x2", "cascade", "apgd", "cr"])
def test_an_attack_s_images_are_in_the_ball_and_give_its_flags(tested, monkeypatch, name, norm):
    monkeypatch.setattr("blacksmith.trainable.attacks.cr.ROUNDS", 1)
    model, x, y = tested[0], tested[1][:8], tested[2][:8]
    epsilon = EPSILON if norm == "l2" else 0.12
    if (name, norm) == ("cr", "l2"):
        with pytest.raises(blacksmith.InputError, match="cr has no L2 form"):
            blacksmith.attack(model, x, y, epsilon, name, norm=norm)
        return
    points = blacksmith.attack(model, x, y, epsilon, name, norm=norm)
    sizes = lengths(points - x) if norm == "l2" else (points - x).abs()
    assert sizes.max() <= epsilon + 1e-5
    assert (sizes.max() > 0.9 * epsilon) == (name != "clean")
    assert 0 <= points.min() <= points.max() <= 1
    flags = blacksmith.evaluate_model(model, x, y, epsilon, name, norm=norm).robust[name]
    assert torch.equal(model(points).argmax(1) == y, flags)


@pytest.mark.parametrize("name", [name for name in METHODS if is_built_in(METHODS[name])])
def test_a_method_trains_inside_the_ball_or_is_refused_by_name(tmp_path, name):
    model = "small_vit" if name.startswith("blacksmith") else "small_cnn"
    settings = tiny(method=name, model=model, norm="L2", epsilon=0.5, epsilon_ramp=0)
    if name not in WITH_A_FORM:
        with pytest.raises(blacksmith.InputError, match=f"{name} has no L2 form. .* trades"):
            parse_settings(settings)
        return
    trainer = open_run(tmp_path, settings)._trainer
    batch, seen = trainer._batches.of_epoch(0)[0], []
    trainer.network.register_forward_pre_hook(lambda _, given: seen.append(given[0].detach()))
    trainer.method.start_epoch(0)
    trainer.method.step(batch)
    farthest = max(lengths(images - batch.images).max() for images in seen)
    assert farthest <= (1.5 if name == "n_fgsm" else 0.5) + 1e-5
    assert (farthest > 0.3) == (name != "natural")


def test_the_norm_is_in_the_id_only_where_it_is_l2():
    ids = [
        Assets().identify(parse_settings(tiny(**keys))).id
        for keys in ({}, {"norm": "Linf"}, {"norm": 2})
    ]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["norm=l1"], "norm = 'l1': is not one of the choices"),
        (["norm=l2", "epsilon=128"], "Did you mean 128/255?"),
        (["epsilon=2"], "Did you mean 2/255?"),
        (["evaluate={name: pgd10, epsilon: 2}"], "Did you mean 2/255?"),
        (["norm=l2", "evaluate=cr"], "cr has no L2 form"),
    ],
)
def test_bad_input_is_refused_before_any_training(tmp_path, keys, message):
    least = ["data=digits", "model=small_cnn", "method=pgd2", "epsilon=0.1"]
    done = command("train", *least, *keys, "--out", tmp_path / "run")
    assert (done.code, message in done.err) == (2, True), done.err
    assert not (tmp_path / "run").exists()


def test_a_model_from_elsewhere(run, tmp_path):
    program = blacksmith.export(run, tmp_path)[0]
    keys = ["data=digits", "norm=l2", f"epsilon={EPSILON}", "batch_size=64"]
    done = command("evaluate", program, *keys, "--attacks", "pgd20")
    assert f"{100 * blacksmith.load(run).runs['pgd20'][0]:.2f}" in done.out
    assert "L2" in done.out


def test_tables_never_mix_norms(tmp_path):
    for norm in ("linf", "l2"):
        finish(open_run(tmp_path / norm, tiny(norm=norm, epochs=1)))
        blacksmith.evaluate(tmp_path / norm, ["fgsm"])
    (tmp_path / "theirs.csv").write_text("dataset,method,epsilon,seed,clean\ndigits,a,0.1,0,99\n")
    sources = [tmp_path / name for name in ("linf", "l2", "theirs.csv")]
    figures = blacksmith.summarize(*sources, metrics="clean")
    assert figures[["norm", "n"]].to_numpy().tolist() == [["linf", 1], ["l2", 1], ["linf", 1]]
    starred = [
        line
        for line in blacksmith.report(*sources[:2], metrics="clean").splitlines()
        if "*" in line
    ]
    assert starred == []
    with pytest.raises(blacksmith.InputError, match="norms cannot be pooled"):
        blacksmith.report(*sources, pool="norm")


def test_an_l2_run_gets_no_published_linf_figure(tmp_path):
    rows = [f"cifar10,n_fgsm,{norm},0.03137255,0,80" for norm in ("Linf", "L2")]
    (tmp_path / "a.csv").write_text("\n".join(["dataset,method,norm,epsilon,seed,clean", *rows]))
    figures = blacksmith.summarize(tmp_path / "a.csv", compare="fastat")
    assert figures["published_mean"].notna().tolist() == [True, False]
