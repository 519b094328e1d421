"""RobustBench's architectures for CIFAR, with random weights, as references for ours."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

import blacksmith
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.models.building import checked_network, statistics_in_checkpoint
from blacksmith.trainable.models.pretrained import load_whole
from blacksmith.trainable.models.settings import ModelSettings
from tests.pictures import write_folder
from tests.support import finish, open_run, tiny

ARCHITECTURES = Path(sys.prefix, "peers/robustbench/model_zoo/architectures")  # from `make setup`
SHAPE = DataShape(class_names=list("0123456789"), channels=3, side=32)
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)


def reference(file, build):
    """Its package pins other releases than ours, so only the architecture's own file is run."""
    path = ARCHITECTURES / f"{file}.py"
    torch.manual_seed(0)
    model = build(runpy.run_path(str(path)))
    for _ in range(3):  # so that BatchNorm has statistics of its own
        model(torch.rand(4, 3, 32, 32))
    return model.eval()


def pre_act(block, **options):
    return "resnet", lambda names: names["PreActResNet"](names[block], [2, 2, 2, 2], **options)


DEEPMIND = (
    "dm_wide_resnet",
    lambda names: names["DMWideResNet"](depth=16, width=2, activation_fn=names["Swish"]),
)
CASES = [
    ({"name": "wrn_16_2"}, "wide_resnet", lambda names: names["WideResNet"](16, 10, 2, True)),
    ({"name": "dm_wrn_16_2", "normalize": {"mean": MEAN, "std": STD}}, *DEEPMIND),
    ({"name": "resnet18_cifar"}, "resnet", lambda names: names["ResNet18"]()),
    ({"name": "preact_resnet18", "args": {"shortcut": "raw"}}, *pre_act("PreActBlock")),
    (
        {"name": "preact_resnet18", "args": {"shortcut": "activated", "last_norm": True}},
        *pre_act("PreActBlockV2", bn_before_fc=True),
    ),
]


def loaded(model, state, file):
    torch.save(state, file)
    settings = ModelSettings(**{"normalize": False} | model, pretrained=str(file))
    if stored := statistics_in_checkpoint(settings, SHAPE):
        settings = settings.model_copy(update={"normalize": next(iter(stored.values()))})
    network = checked_network(settings, SHAPE)
    load_whole(settings, network.body)
    return network


@pytest.mark.parametrize(("model", "file", "build"), CASES, ids=[c[0]["name"] for c in CASES])
def test_a_checkpoint_gives_the_logits_of_its_architecture(tmp_path, model, file, build):
    theirs, images = reference(file, build), torch.rand(3, 3, 32, 32)
    state = {"state_dict": {f"module.{key}": value for key, value in theirs.state_dict().items()}}
    ours = loaded(model, state, tmp_path / "weights.pt")
    torch.testing.assert_close(ours(images), theirs(images), atol=1e-4, rtol=1e-4)
    if "normalize" not in model:
        mean, std = (torch.tensor(values).view(1, 3, 1, 1) for values in (MEAN, STD))
        ours = loaded(model, theirs.state_dict() | {"mu": mean, "sigma": std}, tmp_path / "own.pt")
        torch.testing.assert_close(
            ours(images), theirs((images - mean) / std), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(
    ("model", "source", "cause"),
    [
        ({"name": "preact_resnet18"}, pre_act("PreActBlock"), "model.args.shortcut"),
        ({"name": "wrn_16_2"}, DEEPMIND, "dm_wrn_"),
        ({"name": "wrn_16_2", "args": {"act": "swash"}}, DEEPMIND, "model.args.act"),
    ],
)
def test_weights_that_could_give_other_logits_are_refused(tmp_path, model, source, cause):
    with pytest.raises(blacksmith.InputError, match=cause):
        loaded(model, reference(*source).state_dict(), tmp_path / "weights.pt")


def test_a_fast_method_fine_tunes_one(tmp_path):
    theirs = reference(*DEEPMIND)
    torch.save(theirs.state_dict(), tmp_path / "weights.pt")
    write_folder(tmp_path / "lines")
    model = {"name": "dm_wrn_16_2", "pretrained": str(tmp_path / "weights.pt"), "normalize": True}
    data = {"name": "folder", "path": str(tmp_path / "lines")}
    run = open_run(tmp_path / "run", tiny(model=model, method="n_fgsm", epochs=1) | {"data": data})
    assert run._trainer.network.body.block3.layer[1].conv2.weight.equal(
        theirs.layer[2].block[1].conv_1.weight
    )
    assert finish(run).is_final
