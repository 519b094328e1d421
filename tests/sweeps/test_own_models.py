"""A user's own model and own attack: trained, stored, identified and loaded again."""

import shutil
import sys

import pytest
import torch

import blacksmith
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.user_code.registry import IN_PROGRAM
from tests.support import command, sweep_file, tiny

MODELS = """
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self, num_classes, width=4):
        super().__init__()
        self.conv = nn.Conv2d(1, width, 3)
        self.unused = nn.Linear(2, 2)
        self.fc = nn.LazyLinear(num_classes)

    def forward(self, x):
        h = self.conv(x).relu()
        return self.fc(h.view(h.size(0), -1))


class Vit(nn.Module):
    def __init__(self, num_classes, in_chans, honest=True):
        super().__init__()
        self.honest = honest
        self.patches = nn.Conv2d(in_chans, 8, 4, 4)
        layers = [nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True) for _ in range(4)]
        self.blocks = nn.ModuleList(layers)
        self.head = nn.Linear(8, num_classes)

    def forward(self, x, depth=None):
        tokens = self.patches(x).flatten(2).transpose(1, 2)
        for block in self.blocks[: depth if self.honest else None]:
            tokens = block(tokens)
        return self.head(tokens.mean(1))


def with_softmax():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.Softmax(1))


def three_classes():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 3))
"""
ATTACK = """
import torch


def one_step(model, images, labels, epsilon, share=1.0):
    loss = torch.nn.functional.cross_entropy(model(images.requires_grad_()), labels)
    return (images + share * epsilon * torch.autograd.grad(loss, images)[0].sign()).clamp(0, 1)
"""


@pytest.fixture
def own(tmp_path):
    (tmp_path / "net.py").write_text(MODELS)
    (tmp_path / "attack.py").write_text(ATTACK)
    return lambda name="Net", **args: {"name": name, "file": str(tmp_path / "net.py"), "args": args}


def identify(settings):
    assets = Assets()
    return assets.identify(assets.parse(settings))


def test_the_id_covers_the_code_and_the_arguments_but_not_the_path(own, tmp_path):
    first = identify(tiny(model=own())).id
    assert identify(tiny(model=own(width=5))).id != first
    moved = shutil.copy(tmp_path / "net.py", tmp_path / "other.py")
    assert identify(tiny(model=own() | {"file": str(moved)})).id == first
    (tmp_path / "net.py").write_text(MODELS.replace("relu", "tanh"))
    assert identify(tiny(model=own())).id != first


@pytest.mark.slow
def test_a_sweep_with_both_goes_on_without_the_user_s_files(own, tmp_path, local_ray):
    parent = tmp_path / "parent"
    blacksmith.train(tiny(model=own(), epochs=1), out=parent)
    base = tiny(model={"name": "Net", "file": "net.py"}, natural_epochs=1, init="parent")
    attacks = ["fgsm", {"name": "one_step", "file": "attack.py"}]
    grid = {"method": ["at_awp", "r_lap"]}
    file = sweep_file(tmp_path, base=base, grid=grid, evaluate=attacks)
    first = blacksmith.run(file, out=tmp_path / "out").runs
    assert first["one_step"].tolist() == first["fgsm"].tolist() != first["clean"].tolist()
    assert {file.name for file in (tmp_path / "out/code").rglob("*.py")} == {"net.py", "attack.py"}

    (tmp_path / "net.py").unlink()
    (tmp_path / "attack.py").unlink()
    alone = shutil.copytree(tmp_path / "out/runs" / first["run_id"][0], tmp_path / "alone")
    images, labels = blacksmith.load_test_data(alone)
    exported = torch.jit.load(blacksmith.export(alone, tmp_path / "model")[0])
    for model in (blacksmith.load_model(alone), exported):
        assert (model(images).argmax(1) == labels).sum() / 40 == pytest.approx(first["clean"][0])
    assert command("run", tmp_path / "out", "--dry-run").out.split()[0] == first["run_id"][0]
    assert not blacksmith.evaluate(tmp_path / "out").failures


def test_blacksmith_forges_the_lower_half_of_an_own_vit(own, tmp_path):
    settings = tiny(model=own("Vit"), method={"name": "blacksmith", "forge_rate": 1}, epochs=1)
    before = Assets().initial_network(identify(settings).settings).body.state_dict()
    epochs = blacksmith.train(settings, out=tmp_path / "run").epochs
    for key, value in blacksmith.load_model(tmp_path / "run").body.state_dict().items():
        assert torch.equal(value, before[key]) == key.startswith(("blocks.2", "blocks.3", "head"))
    assert epochs["forward_passes"][0] == 3 * (2 * 3 / 4 + 1)
    assert epochs["gamma_star"][0] > 0


@pytest.mark.parametrize(
    ("name", "args", "method", "message"),
    [
        ("Net", {}, "blacksmith", r"needs `blocks`.*forward\(images, depth=None\)"),
        ("Vit", {"honest": False}, "blacksmith", "with depth=1, 4 blocks ran"),
        ("Net", {}, "fgsm_fuap", "must offer `forward_features"),
        ("Nett", {}, "pgd2", "defines no 'Nett'. Did you mean 'Net'"),
        ("Net", {"depth": 3}, "pgd2", "unexpected keyword argument 'depth'"),
        ("with_softmax", {}, "pgd2", "Leave out its last softmax"),
        ("three_classes", {}, "pgd2", "not one logit for each of 10 classes"),
    ],
)
def test_a_model_that_cannot_serve_is_refused_with_the_cause(own, name, args, method, message):
    with pytest.raises(blacksmith.InputError, match=message):
        identify(tiny(model=own(name, **args), method=method))


def test_a_checkpoint_from_elsewhere_is_tested_in_its_own_architecture(own, tmp_path):
    trained = blacksmith.train(tiny(model=own(), evaluate="fgsm"), out=tmp_path / "run").runs
    weights = blacksmith.export(tmp_path / "run", tmp_path / "model")[1]
    keys = [
        f"model.file={tmp_path}/net.py",
        f"model.pretrained={weights}",
        f"data={tiny()['data']}",
    ]
    done = command("evaluate", "Net", *keys, "epsilon=0.1", "--attacks", "fgsm")
    assert f"{100 * trained['fgsm'][0]:.2f}" in done.out, done.err


def test_a_model_whose_trace_has_one_batch_size_is_not_exported(own, tmp_path):
    (tmp_path / "net.py").write_text(MODELS.replace("h.size(0)", "len(h)"))
    blacksmith.train(tiny(model=own(), epochs=1), out=tmp_path / "run")
    with pytest.raises(blacksmith.InputError, match=r"write x.size\(0\) for len\(x\)"):
        blacksmith.export(tmp_path / "run", tmp_path / "model")


@pytest.fixture
def program(tmp_path, monkeypatch, own):
    """Registers a model and an attack from modules that Ray's workers cannot import."""
    monkeypatch.syspath_prepend(tmp_path)
    import attack
    import net

    blacksmith.register_model("mine")(net.Net)
    blacksmith.register_attack("my_step")(attack.one_step)
    yield net
    for registered in (IN_PROGRAM["model"], IN_PROGRAM["attack"]):
        registered.clear()
    del sys.modules["net"], sys.modules["attack"]


def test_a_program_registers_both(local_ray, program, tmp_path):
    sweep = {"base": tiny(model="mine"), "evaluate": ["fgsm", "my_step"]}
    runs = blacksmith.run(sweep, out=tmp_path / "out").runs
    assert runs["my_step"][0] == runs["fgsm"][0]
    folder = tmp_path / "out/runs" / runs["run_id"][0]
    assert type(blacksmith.load_model(folder).body) is program.Net

    blacksmith.register_model("mine")(program.Vit)
    with pytest.raises(blacksmith.InputError, match=r"is not what the run .* was trained with"):
        blacksmith.load_model(folder)
    for registered in (IN_PROGRAM["model"], IN_PROGRAM["attack"]):
        registered.clear()
    assert "my_step" in command("report", tmp_path / "out").out
    assert "done" in blacksmith.status(tmp_path / "out")
    with pytest.raises(blacksmith.InputError, match="after `register_model` has run"):
        blacksmith.load_model(folder)


def test_an_edited_attack_is_measured_again_and_shares_no_column(own, tmp_path):
    entry = {"name": "one_step", "file": str(tmp_path / "attack.py")}
    strong = blacksmith.train(tiny(evaluate=entry), out=tmp_path / "a").runs
    blacksmith.train(tiny(evaluate=entry, seed=1), out=tmp_path / "b")
    (tmp_path / "attack.py").write_text(ATTACK.replace("1.0", "0.0"))
    weak = blacksmith.evaluate(tmp_path / "a", entry).runs
    assert strong["one_step"][0] < weak["one_step"][0] == weak["clean"][0]
    figures = blacksmith.summarize(tmp_path / "a", tmp_path / "b", metrics="one_step")
    assert figures["n"].tolist() == [1, 1]
    again = blacksmith.evaluate(tmp_path / "a", entry | {"args": {"share": 1}}).runs
    assert again["one_step (share 1)"][0] == strong["one_step"][0]


@pytest.mark.parametrize(
    ("entry", "norm", "message"),
    [
        ({"args": {"share": 2}}, "linf", "moved an image by 0.2 in Linf, but ε is 0.1"),
        ({"args": {"shar": 2}}, "linf", "unexpected keyword argument 'shar'"),
        ({}, "l2", "one_step has no parameter `norm`"),
        ({"name": "pgd10"}, "linf", "'pgd10' is taken"),
        ({"name": "seed"}, "linf", "'seed' is taken"),
        ({"name": "onestep"}, "linf", "Did you mean 'one_step'"),
    ],
)
def test_an_attack_that_cannot_serve_is_refused_with_the_cause(own, tmp_path, entry, norm, message):
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    entry = {"name": "one_step", "file": str(tmp_path / "attack.py")} | entry
    with pytest.raises(blacksmith.InputError, match=message):
        blacksmith.attack(model, torch.full((2, 1, 2, 2), 0.5), [0, 1], 0.1, entry, norm=norm)
