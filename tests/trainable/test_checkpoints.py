"""A checkpoint loads whole or not at all, and a model that cannot train is refused early."""

import argparse
import os
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import timm
import torch

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.sweeps.sweep_file.reading import anchored
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from tests.support import BLACKSMITH, ROOT, command, finish, open_run, tiny

VIT_B = "google/vit-base-patch16-224"
AT_32 = {"image_size": 32, "train_size": 8, "val_size": 4, "test_size": 4}


@pytest.fixture(scope="module")
def state():
    return timm.create_model("test_resnet", in_chans=1).state_dict()


def network_from(file, name="test_resnet", **keys):
    model = {"name": name, "pretrained": str(file), **keys}
    return Assets().initial_network(parse_settings(tiny(model=model, data=AT_32)))


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def assert_loaded(network, state):
    loaded = network.body.state_dict()
    assert all(torch.equal(loaded[key], state[key]) for key in state if not key.startswith("fc."))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda state: {"net": state, "epoch": 3, "acc": np.float64(0.9)},
        lambda state: {"model_state_dict": state, "args": argparse.Namespace(lr=0.1)},
        lambda state: {"state_dict": prefixed("model.", state)},
        lambda state: {"weights": prefixed("_orig_mod.module.1.", state), "best": torch.ones(())},
        lambda state: {"model": state, "optimizer": {"state": {0: {"step": torch.ones(3)}}}},
    ],
)
def test_the_usual_wrappers_and_prefixes(tmp_path, state, wrap):
    torch.save(wrap(state), tmp_path / "weights.pt")
    assert_loaded(network_from(tmp_path / "weights.pt"), state)


def test_two_models_in_one_file_need_a_choice(tmp_path, state):
    other = {key: value + 1 for key, value in state.items()}
    torch.save({"student": other, "teacher": state}, tmp_path / "weights.pt")
    with pytest.raises(InputError, match=r"'student', 'teacher'.*model\.checkpoint_key"):
        network_from(tmp_path / "weights.pt")
    assert_loaded(network_from(tmp_path / "weights.pt", checkpoint_key="teacher"), state)


def test_a_link_to_a_blob_as_in_the_hugging_face_cache(tmp_path, state):
    safetensors.torch.save_file(state, tmp_path / "0a1b2c")
    (tmp_path / "model.safetensors").symlink_to("0a1b2c")
    assert_loaded(network_from((tmp_path / "model.safetensors").resolve()), state)


def test_a_deeper_model_s_weights_are_refused(tmp_path):
    deeper = timm.create_model("test_resnet", layers=(1, 2, 1, 1)).state_dict()
    torch.save(deeper, tmp_path / "deeper.pt")
    with pytest.raises(InputError, match=r"no place for 'layer2\.1\."):
        network_from(tmp_path / "deeper.pt")


def test_a_run_s_own_weights_load(tmp_path):
    file = finish(open_run(tmp_path, tiny(data=AT_32, epochs=1))).selected_weights.file.name
    trained = blacksmith.load_model(tmp_path).body.features[0].weight
    assert torch.equal(network_from(tmp_path / file, "small_cnn").body.features[0].weight, trained)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("swin_tiny_patch4_window7_224", {"depths": [1, 1, 1, 1], "embed_dim": 24}),
        ("beit_base_patch16_224", {"depth": 1, "embed_dim": 24}),
    ],
)
def test_relative_position_tables_are_resized(tmp_path, name, args):
    published = timm.create_model(name, **args).state_dict()
    tables = [key for key in published if key.endswith("relative_position_bias_table")]
    published |= {key: torch.full_like(published[key], 0.25) for key in tables}
    torch.save(published, tmp_path / "weights.pt")
    table = network_from(tmp_path / "weights.pt", name, args=args).body.state_dict()[tables[-1]]
    assert len(table) < len(published[tables[-1]])
    torch.testing.assert_close(table, torch.full_like(table, 0.25))


def test_normalising_as_the_pretrained_weights_expect(tmp_path, state):
    torch.save(state, tmp_path / "weights.pt")
    settings = [f"{key}={value}" for key, value in tiny(data=AT_32, epochs=1).items()]
    settings += ["model=test_resnet", f"model.pretrained={tmp_path}/weights.pt"]
    own = command("train", *settings, "--out", tmp_path / "own")
    assert "warning" not in own.err
    model = blacksmith.load_model(tmp_path / "own")
    assert (model.mean.item(), model.std.item()) == (0.5, 0.5)


def test_a_method_that_a_model_cannot_follow_is_refused_before_training():
    settings = tiny(model="mobilenetv3_small_050", method="grad_align", data=AT_32)
    with pytest.raises(InputError, match=r"grad_align cannot train mobilenetv3.*hardsigmoid"):
        Assets().identify(parse_settings(settings))


def test_shared_tensors_are_saved_resumed_and_exported(tmp_path):
    model = {"name": "coat_tiny", "args": {"serial_depths": [1] * 4, "parallel_depth": 1}}
    settings = tiny(model=model, data=AT_32, epochs=2, average_decay=0.5, method="natural")
    open_run(tmp_path / "run", settings).advance()
    assert finish(open_run(tmp_path / "run", settings)).outcome == "finished"
    exported, *_ = blacksmith.export(tmp_path / "run", tmp_path / "exported")
    images = torch.rand(5, 1, 32, 32)
    expected = blacksmith.load_model(tmp_path / "run")(images)
    torch.testing.assert_close(torch.jit.load(exported)(images), expected)


def test_a_model_that_traces_for_one_batch_size_only_is_not_exported(tmp_path):
    model = {"name": "efficientnet_cc_b0_4e"}
    finish(open_run(tmp_path / "run", tiny(model=model, data=AT_32, epochs=1, method="natural")))
    done = command("export", tmp_path / "run", tmp_path / "exported")
    assert (done.code, "every batch size" in done.err) == (2, True)
    assert not (tmp_path / "exported").exists()


@pytest.mark.hub
def test_published_weights_from_the_hub_and_from_its_cache(tmp_path):
    environment = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
    look = (
        "import huggingface_hub as hub; hub.hf_hub_download('timm/resnet18.a1_in1k', 'config.json')"
    )
    if subprocess.run([sys.executable, "-c", look], env=environment).returncode:
        pytest.skip("the Hugging Face hub cannot be reached")
    settings = tiny(data=AT_32, epochs=1, model="resnet18.a1_in1k", optimizer={"lr": 1e-12})

    def trained(pretrained, out):
        words = [f"{key}={value}" for key, value in settings.items()]
        arguments = [BLACKSMITH, "train", *words, f"model.pretrained={pretrained}", "--out", out]
        done = subprocess.run(arguments, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return blacksmith.load_model(out).body.layer4[1].conv2.weight

    by_name = trained("true", tmp_path / "by-name")
    (link,) = (tmp_path / "hub").rglob("model.safetensors")
    published = safetensors.torch.load_file(link)["layer4.1.conv2.weight"]
    assert link.is_symlink()
    torch.testing.assert_close(by_name, published)
    torch.testing.assert_close(trained(link, tmp_path / "by-file"), published)


@pytest.mark.hub
def test_a_vit_b_by_its_hub_name_gives_the_features_of_transformers(tmp_path):
    environment = os.environ | {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "0"}
    look = f"import huggingface_hub as hub; hub.hf_hub_download('{VIT_B}', 'config.json')"
    if subprocess.run([sys.executable, "-c", look], env=environment).returncode:
        pytest.skip("the Hugging Face hub cannot be reached")
    arguments = [sys.executable, "-m", "tests.trainable.hub_features", VIT_B, tmp_path / "both.pt"]
    subprocess.run(arguments, env=environment, cwd=ROOT, check=True)
    both = torch.load(tmp_path / "both.pt")
    assert both["theirs"].shape == (2, 768)
    assert (both["theirs"][0] - both["theirs"][1]).abs().max() > 0.5
    torch.testing.assert_close(both["ours"], both["theirs"], atol=1e-3, rtol=0)


def test_a_repository_s_name_is_told_from_a_file_s(tmp_path):
    (tmp_path / "weights").mkdir()
    for given, is_file in [(VIT_B, False), ("weights/last", True), ("other/last.pt", True)]:
        found = anchored({"model.pretrained": given}, tmp_path)["model.pretrained"]
        assert found == (str(tmp_path / given) if is_file else given)
