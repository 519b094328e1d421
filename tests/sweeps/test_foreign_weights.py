"""Checkpoints and programs as other code writes them are used as they were built, or refused."""

import json
import pickle
import zipfile
from collections import OrderedDict

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

import blacksmith
from blacksmith.trainable.models.checkpoints import read_checkpoint, weights_of
from blacksmith.trainable.models.programs import load_program
from blacksmith.trainable.models.resnets import resnet18_cifar
from blacksmith.trainable.models.small import small_vit
from blacksmith.trainable.run.assets import Assets
from tests.pictures import drawing, write_folder, write_parquet
from tests.support import command, finish, open_run, tiny

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

VIT = "vit_base_patch16_224"
SMALL = {"patch_size": 4, "args": {"depth": 1, "embed_dim": 12}}


@pytest.fixture
def lines(tmp_path):
    write_folder(tmp_path / "lines/train")
    write_folder(tmp_path / "lines/test", first=100)
    return tmp_path / "lines"


def matcher(order=(0, 1)):
    """Its logit number i is for the class order[i]."""
    layer = nn.Linear(3 * 8 * 8, 2, bias=False)
    for row, label in enumerate(order):
        shape = sum(drawing(label, number) - drawing(1 - label, number) for number in range(4))
        layer.weight.data[row] = torch.tensor(shape).expand(3, 8, 8).flatten()
    return nn.Sequential(nn.Flatten(), layer).eval()


def traced(model, file):
    torch.jit.trace(model, torch.zeros(2, 3, 8, 8)).save(file)
    return file


def evaluated(model, images, *settings, kind="folder"):
    data = (f"data.name={kind}", f"data.path={images}", "epsilon=0.03")
    return command("evaluate", model, *data, *settings, "--attacks", "fgsm")


def logits_as_loaded(name, checkpoint, images, tmp_path, *settings):
    torch.save(checkpoint, tmp_path / "weights.pt")
    out = f"--out={tmp_path / 'out'}"
    finished = evaluated(
        name, images, f"model.pretrained={tmp_path / 'weights.pt'}", *settings, out
    )
    assert finished.code == 0, finished.err
    pixels, _ = blacksmith.load_test_data(tmp_path / "out")
    return pixels, blacksmith.load_model(tmp_path / "out")(pixels)


def test_a_model_is_tested_on_data_that_has_only_a_test_split(tmp_path):
    model = traced(matcher(), tmp_path / "right.pt")
    write_folder(tmp_path / "folder/test")
    write_parquet(tmp_path / "parquet/test.parquet", [0, 1] * 20)
    for finished in (
        evaluated(model, tmp_path / "folder"),
        evaluated(model, tmp_path / "folder", "data.splits={test: test}"),
        evaluated(model, tmp_path / "folder/test", "data.splits={train: false}"),
        evaluated(model, tmp_path / "parquet", kind="parquet"),
    ):
        assert "100.00" in finished.out
        assert "on 40 images" in finished.out
    assert "data.splits={train: false}" in evaluated(model, tmp_path / "folder/test").err
    data = {"name": "folder", "path": str(tmp_path / "folder")}
    with pytest.raises(blacksmith.InputError, match="no training split"):
        blacksmith.train(tiny() | {"data": data}, out=tmp_path / "run")


def test_logits_in_another_order_get_a_warning_in_the_table(lines, tmp_path):
    swapped = evaluated(traced(matcher((1, 0)), tmp_path / "swapped.pt"), lines).out
    assert "another order of the classes gives 100.0%" in " ".join(swapped.split())
    assert "order" not in evaluated(traced(matcher(), tmp_path / "right.pt"), lines).out


def test_a_layer_before_the_head_is_not_dropped(lines, tmp_path):
    state = small_vit(num_classes=2, in_chans=3, img_size=8).state_dict() | {
        "pre_logits.fc.weight": torch.eye(32)
    }
    torch.save(state, tmp_path / "weights.pt")
    weights = (f"model.pretrained={tmp_path / 'weights.pt'}", "model.normalize=false")
    refused = evaluated("small_vit", lines, *weights)
    assert (refused.code, "pre_logits" in refused.err) == (2, True)


@pytest.mark.parametrize("names", [("mu", "sigma"), ("normalize.mean", "normalize.std")])
def test_stored_statistics_are_used_and_never_overruled(lines, tmp_path, names):
    model = small_vit(num_classes=2, in_chans=3, img_size=8).eval()
    statistics = (torch.full((1, 3, 1, 1), value) for value in (0.7, 0.2))
    checkpoint = model.state_dict() | dict(zip(names, statistics, strict=True))
    pixels, logits = logits_as_loaded("small_vit", checkpoint, lines, tmp_path)
    torch.testing.assert_close(logits, model((pixels - 0.7) / 0.2))
    weights = (f"model.pretrained={tmp_path / 'weights.pt'}", "model.normalize=false")
    assert f"'{names[0]}' and '{names[1]}'" in evaluated("small_vit", lines, *weights).err


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Sequential(*projection if stride > 1 else ())

    def forward(self, h):
        return (self.bn2(self.conv2(self.bn1(self.conv1(h)).relu())) + self.shortcut(h)).relu()


def test_a_resnet_under_the_names_of_most_cifar_scripts(lines, tmp_path):
    layers = OrderedDict(conv1=nn.Conv2d(3, 8, 3, 1, 1, bias=False), bn1=nn.BatchNorm2d(8))
    layers["relu"] = nn.ReLU()
    for stage, (inputs, outputs) in enumerate([(8, 8), (8, 16), (16, 32), (32, 64)], 1):
        layers[f"layer{stage}"] = nn.Sequential(Block(inputs, outputs), Block(outputs, outputs))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten(), linear=nn.Linear(64, 2))
    model = nn.Sequential(layers)
    model(torch.rand(8, 3, 8, 8))  # so that each BatchNorm has statistics of its own
    settings = ("model.args.width=8", "model.normalize=false")
    checkpoint = {"net": model.state_dict()}
    pixels, logits = logits_as_loaded("resnet18_cifar", checkpoint, lines, tmp_path, *settings)
    torch.testing.assert_close(logits, model.eval()(pixels))


OWN = """from torch import nn
from torch.nn import functional

class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(3 * 8 * 8, 2, bias=False)

    def forward(self, images):
        return self.head(images.flatten(1))

class Dropping(Head):
    def __init__(self):
        super().__init__()
        nn.init.zeros_(self.head.weight)

    def forward(self, images):
        return super().forward(functional.dropout(images, 0.7))

class Centring(Head):
    def forward(self, images):
        return super().forward(images - images.mean(0))
"""


def test_a_model_that_is_only_a_head(lines, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    settings = (f"model.file={tmp_path / 'own.py'}", "model.normalize=false")
    checkpoint = {"head.weight": matcher()[1].weight.data}
    pixels, logits = logits_as_loaded("Head", checkpoint, lines, tmp_path, *settings)
    torch.testing.assert_close(logits, matcher()(pixels))


@pytest.mark.parametrize(("name", "fault"), [("Dropping", "call to call"), ("Centring", "batch")])
def test_a_model_whose_logits_change_in_eval_mode_is_not_trained(lines, tmp_path, name, fault):
    (tmp_path / "own.py").write_text(OWN)
    settings = tiny(model={"name": name, "file": str(tmp_path / "own.py")})
    settings["data"] = {"name": "folder", "path": str(lines)}
    with pytest.raises(blacksmith.InputError, match=f"logits change .*{fault}"):
        blacksmith.train(settings, out=tmp_path / "run")


def test_a_scalar_that_numpy_1_has_pickled_is_harmless(tmp_path):
    torch.save({"weight": torch.ones(2), "accuracy": np.float64(0.5)}, tmp_path / "new.pt")
    with (
        zipfile.ZipFile(tmp_path / "new.pt") as new,
        zipfile.ZipFile(tmp_path / "old.pt", "w") as old,
    ):
        for name in new.namelist():
            old.writestr(name, new.read(name).replace(b"numpy._core.", b"numpy.core."))
    with pytest.raises(pickle.UnpicklingError, match=r"numpy\.core\.multiarray\.scalar"):
        torch.load(tmp_path / "old.pt")
    assert read_checkpoint(tmp_path / "old.pt")["weight"].tolist() == [1, 1]


def test_a_vit_under_the_names_of_transformers_5():
    query, key, value, out = torch.arange(4.0).view(4, 1, 1)
    projections = {"q": query, "k": key, "v": value, "o": out}
    state = {f"vit.layers.0.attention.{name}_proj.weight": w for name, w in projections.items()}
    state |= {"vit.embeddings.cls_token": out, "vit.layers.0.mlp.fc1.weight": key}
    ours = [
        "cls_token",
        *(f"blocks.0.{name}.weight" for name in ("attn.qkv", "attn.proj", "mlp.fc1")),
    ]
    found = weights_of(state, ours, None)
    assert {name: found[name].flatten().tolist() for name in found} == dict(
        zip(ours, [[3], [0, 1, 2], [3], [1]], strict=True)
    )


def published_state(seed=0):
    torch.manual_seed(seed)
    return timm.create_model(VIT, img_size=8, patch_size=4, **SMALL["args"]).state_dict()


def deviation_of(model):
    assets = Assets()
    settings = assets.parse(tiny(model={"name": VIT, **SMALL, **model}))
    return round(float(assets.initial_network(settings).std), 4), assets.identify(settings).id


def test_pretrained_weights_get_their_own_statistics_and_another_id(tmp_path):
    save_file(published_state(), tmp_path / "vit.safetensors")
    model = {"pretrained": str(tmp_path / "vit.safetensors")}
    assert deviation_of(model)[0] == 0.5
    assert deviation_of(model) == deviation_of(model | {"normalize": "pretrained"})
    of_data = deviation_of(model | {"normalize": True})
    assert of_data[0] != 0.5
    assert of_data[1] != deviation_of(model)[1]


def test_a_repository_s_own_statistics_are_read_or_it_is_refused_on_a_mock_hub(
    tmp_path, monkeypatch
):
    save_file(published_state(), tmp_path / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, name: str(tmp_path / name))
    model = {"pretrained": "timm/vit.mae", "normalize": "pretrained"}
    with pytest.raises(blacksmith.InputError, match=r"model\.normalize: the repository"):
        deviation_of(model)
    config = {"pretrained_cfg": {"mean": [0.45] * 3, "std": [0.23] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert deviation_of(model)[0] == 0.23


def test_runs_from_other_cached_weights_share_no_mean_on_a_mock_hub(tmp_path, monkeypatch):
    settings = tiny(model={"name": VIT, "pretrained": True, **SMALL}, epochs=1, evaluate=["fgsm"])
    ids = []
    for number, (weights, seed) in enumerate([(0, 0), (0, 1), (1, 0)]):
        state = published_state(weights)
        monkeypatch.setattr(
            "blacksmith.trainable.run.assets.fetch_weights", lambda *_, state=state: state
        )
        ids += [
            blacksmith.train(settings | {"seed": seed}, out=tmp_path / str(number)).runs["run_id"][
                0
            ]
        ]
    assert ids[0] == ids[2]
    table = blacksmith.summarize(*(tmp_path / name for name in "012"), metrics="clean")
    assert sorted(table["n"]) == [1, 2]
    assert "pretrained weights" in blacksmith.report(tmp_path / "0", tmp_path / "2", format="html")


def tf32_flags(script):
    graph = script.inlined_graph
    nodes = graph.findAllNodes("aten::_convolution")
    return {list(node.inputs())[-1].toIValue() for node in nodes}


def test_no_trace_may_round_to_tf32_as_its_graph_shows_without_a_gpu(tmp_path):
    file = traced(resnet18_cifar(2, 3, 8, width=8).eval(), tmp_path / "theirs.pt")
    assert tf32_flags(torch.jit.load(file)) == {True}
    ours = load_program(file.read_bytes(), torch.device("cpu"))
    assert tf32_flags(ours) == {False}
    pixels = torch.rand(2, 3, 8, 8)
    assert ours(pixels).equal(torch.jit.load(file)(pixels))

    finish(open_run(tmp_path / "run", tiny(epochs=1)))
    assert tf32_flags(torch.jit.load(blacksmith.export(tmp_path / "run", tmp_path / "out")[0])) == {
        False
    }


def test_a_trace_that_would_work_on_the_cpu_alone_is_not_exported(tmp_path):
    model = {"name": "convit_tiny", "patch_size": 4, "args": {"depth": 2, "local_up_to_layer": 1}}
    finish(open_run(tmp_path / "run", tiny(model=model, epochs=1, data={"train_size": 32})))
    with pytest.raises(blacksmith.InputError, match="CPU alone"):
        blacksmith.export(tmp_path / "run", tmp_path / "out")
