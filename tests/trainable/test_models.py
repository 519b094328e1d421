from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
from torch.nn import functional

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.models import vit
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.models.pretrained import summed_kernel
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from tests.support import finish, open_run, tiny

NARROW = {"embed_dim": 12, "depth": 3, "num_heads": 2}


def network(name, classes=10, side=32, **settings):
    shape = DataShape(class_names=[""] * classes, channels=3, side=side)
    return build_network(ModelSettings(name=name, **settings), shape).eval()


@pytest.mark.parametrize(
    ("name", "classes", "count"),
    [
        ("resnet18_cifar", 10, 11_173_962),
        ("resnet18_cifar", 100, 11_220_132),
        ("preact_resnet18", 200, 11_268_616),
        ("preact_resnet18", 10, 11_171_146),
    ],
)
def test_parameter_counts(name, classes, count):
    built = network(name, classes)
    assert sum(weight.numel() for weight in built.parameters()) == count
    features = built.features(torch.rand(1, 3, 64, 64))
    assert features.shape == (1, 512)
    assert (features.min() < 0) == (name == "preact_resnet18")


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("vit_tiny_patch16_224", {}),
        ("deit_tiny_distilled_patch16_224", {}),
        ("deit3_small_patch16_224", {}),
        ("vit_tiny_patch16_224", {"qkv_bias": False, "reg_tokens": 2, "scale_attn_norm": True}),
        ("vit_tiny_patch16_224", {"qk_norm": True}),
        ("vit_tiny_patch16_224", {"attn_drop_rate": 0.5}),
    ],
    ids=str,
)
def test_computing_only_the_class_token_is_exact(name, args):
    torch.manual_seed(0)
    built = network(name, patch_size=8, args=NARROW | args).double().train()
    assert built.depth == 3
    for weight in built.parameters():
        torch.nn.init.normal_(weight, std=0.5)  # timm's biases start at 0, which would hide them
    x, outcomes = torch.rand(2, 3, 32, 32).double().requires_grad_(), []
    for model in (built, built.body):
        torch.manual_seed(0)
        logits = model(x)
        gradients = torch.autograd.grad(logits.square().sum(), [x, *built.parameters()])
        outcomes.append([logits, *gradients])
    torch.testing.assert_close(*outcomes, atol=1e-10, rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        {"name": "resnet10t"},
        {"name": "vit_tiny_patch16_224", "patch_size": 4, "args": {**NARROW, "global_pool": "avg"}},
    ],
    ids=lambda model: model["name"],
)
def test_other_timm_models_train_but_not_under_blacksmith(tmp_path, model):
    assert finish(open_run(tmp_path, tiny(model=model, epochs=1))).outcome == "finished"
    with pytest.raises(InputError, match=f"Blacksmith cannot train {model['name']}"):
        Assets().identify(parse_settings(tiny(model=model, method="blacksmith")))


def test_pretrained_weights_are_adapted_as_the_paper_does(tmp_path):
    published = timm.create_model("vit_tiny_patch16_224", **NARROW).state_dict()
    safetensors.torch.save_file(published, tmp_path / "vit.safetensors")
    model = {"name": "vit_tiny_patch16_224", "patch_size": 4, "args": NARROW}
    model["pretrained"] = str(tmp_path / "vit.safetensors")
    body = Assets().initial_network(parse_settings(tiny(model=model, data={"image_size": 32}))).body

    tiles = published["patch_embed.proj.weight"].view(12, 3, 4, 4, 4, 4)
    torch.testing.assert_close(body.patch_embed.proj.weight[:, 0], tiles.sum((1, 3, 5)))
    grid = published["pos_embed"][0, 1:].T.reshape(1, 12, 14, 14)
    resized = functional.interpolate(grid, 8, mode="bilinear").view(12, 64).T
    torch.testing.assert_close(
        body.pos_embed[0], torch.cat([published["pos_embed"][0, :1], resized])
    )
    assert torch.equal(body.blocks[2].mlp.fc1.weight, published["blocks.2.mlp.fc1.weight"])
    assert body.head.out_features == 10


def test_a_cut_vit_gives_timm_s_logits_at_that_depth_and_is_exported(tmp_path):
    name, sizes = "vit_tiny_patch16_224", {"img_size": 32, "in_chans": 1, "num_classes": 10}
    published = timm.create_model(name, **sizes, **NARROW).state_dict()
    safetensors.torch.save_file(published, tmp_path / "vit.safetensors")
    model = {"name": name, "pretrained": str(tmp_path / "vit.safetensors"), "normalize": False}
    model["args"] = NARROW | {"depth": 2}
    settings = tiny(model=model, method="blacksmith", epochs=1, data={"image_size": 32})
    cut = Assets().initial_network(parse_settings(settings)).eval()
    of_timm = timm.create_model(name, **sizes, **model["args"]).eval()
    of_timm.load_state_dict(published, strict=False)
    of_timm.head = cut.body.head
    images = torch.rand(3, 1, 32, 32)
    torch.testing.assert_close(cut(images), of_timm(images))

    blacksmith.train(settings | {"evaluate": []}, out=tmp_path / "run")
    blacksmith.export(tmp_path / "run", tmp_path / "exported")
    trained = blacksmith.load_model(tmp_path / "run")
    assert trained.depth == 2
    exported = torch.jit.load(tmp_path / "exported/model.pt")
    torch.testing.assert_close(exported(images), trained(images))


@pytest.mark.parametrize("side", [3, 7, 8, 14, 32])
def test_a_patch_of_any_size_is_seen_as_the_published_kernel_sees_it_resized(side):
    kernel, patch = torch.randn(5, 3, 16, 16), torch.rand(1, 3, side, side)
    fine = patch.repeat_interleave(16, 2).repeat_interleave(16, 3)
    expected = functional.conv2d(functional.avg_pool2d(fine, side), kernel)
    seen = functional.conv2d(patch, summed_kernel(kernel, side))
    torch.testing.assert_close(seen, expected, atol=1e-4, rtol=1e-4)


def test_without_a_network_the_message_names_the_file_and_its_place(tmp_path, monkeypatch):
    monkeypatch.setenv("BLACKSMITH_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    name = "vit_tiny_patch16_224.augreg_in21k_ft_in1k"
    model = {"name": name, "pretrained": True, "patch_size": 4, "args": {"depth": 1}}
    settings = parse_settings(tiny(model=model))
    with pytest.raises(InputError, match=f"timm/{name}/resolve/main/model.safetensors") as refusal:
        Assets().fetch(settings)

    place = Path(str(refusal.value).rpartition("save it as ")[2])
    place.parent.mkdir()
    published = timm.create_model(name).state_dict()
    safetensors.torch.save_file(published, place)
    body = Assets().initial_network(settings).body
    assert torch.equal(body.blocks[0].mlp.fc1.weight, published["blocks.0.mlp.fc1.weight"])


def test_a_weights_file_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"weight": Touches()}, tmp_path / "weights.pth")
    settings = parse_settings(tiny(model={"pretrained": str(tmp_path / "weights.pth")}))
    with pytest.raises(InputError, match="cannot load weights"):
        Assets().fetch(settings)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("side", "patch"), [(8, 2), (28, 9)])
def test_the_patch_embedding_as_a_product_is_the_convolution(side, patch):
    layer = timm.layers.PatchEmbed(side, patch, in_chans=3, embed_dim=6).double()
    images = torch.rand(2, 3, side, side, dtype=torch.float64, requires_grad=True)
    results = []
    for tokens in (vit._patch_tokens(layer, images), layer(images)):
        gradients = torch.autograd.grad(tokens.square().sum(), [images, *layer.parameters()])
        results.append([tokens, *gradients])
    torch.testing.assert_close(*results, atol=1e-11, rtol=0)
