import copy
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from pyautoattack import AutoAttack
from torch import nn

import blacksmith
from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import StoredFile, Weights
from blacksmith.trainable.attacks.attacked_model import under_attack, with_norms_folded
from blacksmith.trainable.attacks.autoattack import SEED
from blacksmith.trainable.attacks.pgd import PgdSteps, pgd
from blacksmith.trainable.attacks.settings import Attack, column_names, parse_attacks
from blacksmith.trainable.attacks.target import Target, runner_of
from blacksmith.trainable.data.batches import on_device, to_pixels
from blacksmith.trainable.evaluation.chunks import Result
from blacksmith.trainable.evaluation.summary import result_columns
from blacksmith.trainable.models.catalogue import built_in_model
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import CPU, HostDraws, generator
from blacksmith.trainable.threat import Linf
from blacksmith.trainable.user_code.own_code import OwnCode
from tests.support import COLLAPSING, finish, open_run, tiny

EPSILON = 0.15
FP32, BF16 = Hardware(CPU, "fp32"), Hardware(CPU, "bf16")
WEIGHTS = Weights(
    file=StoredFile(name="w", size=0, crc32=0), epoch=0, averaged=False, val_clean=0, val_pgd=0
)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """A robust model, and 133 test images."""
    folder = tmp_path_factory.mktemp("healthy")
    settings = COLLAPSING | {"method": "pgd2", "epochs": 4, "epsilon": EPSILON}
    finish(open_run(folder, settings))
    images, labels = Assets().source(parse_settings(settings).data).test
    return blacksmith.load_model(folder), to_pixels(on_device(images, CPU)), on_device(labels, CPU)


def flags_of(model, x, y, name, hardware=FP32, **options):
    step = {"step": EPSILON / 4} if name.startswith("pgd") else {}
    attack = Attack(name=name, epsilon=EPSILON, **step | options)
    with under_attack(model, hardware) as attacked:
        threat, draws = Linf(attack.epsilon), HostDraws(generator(0))
        return runner_of(attack, OwnCode()).flags(Target(attacked, x, y, threat, draws, len(x)))


def result(name, **flags):
    texts = {
        k: v if isinstance(v, str) else "".join("01"[f] for f in v.tolist())
        for k, v in flags.items()
    }
    images = len(texts["robust"])
    return Result(
        attack=Attack(name=name), epsilon=EPSILON, weights=WEIGHTS, images=images,
        accuracy=texts["robust"].count("1") / images, flags=texts, details={},
    )  # fmt: skip


def columns(*results):
    return result_columns(results, column_names(one.attack for one in results))


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def test_attacks_are_ordered_by_strength_and_never_help(healthy):
    clean, one, last, any_, many = (
        flags_of(*healthy, name, **options)["robust"]
        for name, options in [
            ("clean", {}),
            ("fgsm", {}),
            ("pgd5", {"judge": "last"}),
            ("pgd5", {}),
            ("pgd20x2", {}),
        ]
    )
    assert clean.sum() > one.sum() > many.sum() > 20
    assert (last >= any_).all()
    assert all((clean >= robust).all() for robust in (one, last, many))


def test_restarts_that_break_different_images_count_as_their_union():
    # Wrong once the pixel leaves [0.4, 0.6]. The first image can only rise out, the second fall.
    model = Apply(lambda x: torch.cat([0.1 - (x - 0.5).abs(), 0 * x], 1).flatten(1))
    x, y = torch.tensor([0.53, 0.47, 0.5]).view(3, 1, 1, 1), torch.zeros(3, dtype=torch.long)

    def survivors(*starts):
        shares = iter(starts)
        draws = SimpleNamespace(uniform=lambda shape: torch.full(shape, next(shares)))
        with under_attack(model, FP32) as attacked:
            target = Target(attacked, x, y, Linf(0.08), draws, len(x))
            return pgd(target, target.correct(), PgdSteps(8, 0.02, len(starts))).tolist()

    assert (survivors(0.9), survivors(0.1)) == ([False, True, True], [True, False, True])
    assert survivors(0.9, 0.1) == [False, False, True]


def test_clean_and_fgsm_do_not_depend_on_the_batch_size(healthy):
    model, x, y = healthy
    whole = flags_of(model, x, y, "clean")
    for size in (1, 7, 64):
        parts = [
            flags_of(model, *batch, "clean")
            for batch in zip(x.split(size), y.split(size), strict=True)
        ]
        for name in ("robust", "fgsm"):
            assert torch.equal(torch.cat([part[name] for part in parts]), whole[name])


@pytest.mark.parametrize("name", ["clean", "fgsm", "pgd5", "apgd", "cr"])
def test_pixels_outside_the_unit_range_are_refused(healthy, name):
    model, x, y = healthy
    with pytest.raises(InputError, match=r"pixels must be in \[0, 1\]"):
        flags_of(model, 2 * x - 1, y, name)


@pytest.mark.parametrize("name", ["pgd5", "apgd", "cr"])
def test_the_model_is_left_as_it_was(healthy, name):
    model, x, y = copy.deepcopy(healthy[0]).train(), healthy[1][:4], healthy[2][:4]
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    flags_of(model, x, y, name)
    assert all(module.training for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random_state)


def test_only_fp32_inside_the_ball_can_break_an_image():
    def logits(x):  # right up to 0.7 in fp32, and always wrong under autocast
        lead = 0.7 - x.flatten(1) - 9 * torch.is_autocast_enabled("cpu")
        return torch.cat([lead, 0 * lead], 1)

    x, y = torch.tensor([0.5, 0.6]).view(2, 1, 1, 1), torch.zeros(2, dtype=torch.long)
    assert flags_of(Apply(logits), x, y, "pgd9", BF16)["robust"].tolist() == [True, False]
    with under_attack(Apply(logits), FP32) as attacked:
        assert attacked.withstands(torch.ones_like(x), x, y, Linf(EPSILON)).tolist() == [
            True,
            False,
        ]


@pytest.mark.parametrize("name", ["small_cnn", "resnet18_cifar", "preact_resnet18"])
def test_folding_batch_norm_changes_no_logit(name):
    model = built_in_model(name)(num_classes=3, in_chans=1, img_size=8, width=2).double()
    x = torch.rand(4, 1, 8, 8).double()
    model(x)  # moves the running statistics off their defaults
    folded = with_norms_folded(model.eval())
    torch.testing.assert_close(folded(x), model(x), atol=1e-12, rtol=0)
    before, after = (sum(type(m) is nn.BatchNorm2d for m in n.modules()) for n in (model, folded))
    assert after == (before / 2 if name.startswith("preact") else 0)


@pytest.mark.slow
def test_autoattack_equals_a_direct_call(healthy):
    # One image that is likely to meet all four attacks, and two that fall at once.
    chosen = flags_of(*healthy, "apgd")["robust"].int().argsort(stable=True)[[0, 1, -1]]
    model, x, y = healthy[0], healthy[1][chosen], healthy[2][chosen]
    x = x.flatten().view(x.shape)
    direct = AutoAttack(copy.deepcopy(model), eps=EPSILON, seed=SEED, version="standard")
    _, predicted = direct.run_standard_evaluation(x, y, batch_size=3)
    assert 0 < (predicted == y).sum() < 3
    assert torch.equal(flags_of(model, x, y, "autoattack")["robust"], predicted == y)


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_autoattack_works_with_few_classes(classes):
    model = nn.Sequential(nn.Flatten(), nn.Linear(48, classes))
    model[1].weight.data = torch.eye(classes, 48)
    model[1].bias.data = torch.arange(classes) / -100
    x, y = torch.zeros(2, 3, 4, 4), torch.zeros(2, dtype=torch.long)
    x[:, 0, 0, 0] = torch.tensor([0.9, 0.1])
    found = blacksmith.evaluate_model(model, x, y, 0.1, "autoattack", check_normalization=False)
    assert found.robust["autoattack"].tolist() == [True, False]


def test_scaled_logits_are_flagged_and_do_not_raise_the_worst_case(healthy):
    model, x, y = healthy
    plain, scaled = (
        [result(name, **flags_of(attacked, x, y, name)) for name in ("clean", "pgd20", "apgd")]
        for attacked in (model, nn.Sequential(model, Apply(lambda logits: 1000 * logits)))
    )
    assert columns(*plain)["masking"] == ""
    assert "zero input gradients" in columns(*scaled)["masking"]
    assert columns(*scaled)["pgd20"] > columns(*plain)["pgd20"] + 0.1
    assert columns(*scaled)["worst_case"] == pytest.approx(columns(*plain)["worst_case"], abs=0.01)
    # Even without APGD, PGD's second look takes back nearly all that the scale has hidden.
    assert columns(*scaled[:2])["worst_case"] < columns(*plain[:2])["worst_case"] + 0.03


def share(count):
    return "1" * count + "0" * (100 - count)


@pytest.mark.parametrize(
    ("fgsm", "autoattack", "white_box", "sign"),
    [
        (55, 45, 45, ""),
        (48, 45, 46, ""),
        (55, 3, 3, "PGD far above autoattack"),
        (30, 28, 28, "FGSM below PGD; PGD far above autoattack"),
        (55, 45, 49, "black-box beats white-box"),
    ],
)
def test_masking_checks(fgsm, autoattack, white_box, sign):
    row = columns(
        result("clean", robust=share(80), fgsm=share(fgsm), zero_gradient=share(0)),
        result("pgd10", robust=share(49)),
        result("autoattack", robust=share(autoattack), white_box=share(white_box)),
    )
    assert row["masking"] == sign


def test_the_worst_case_is_per_image_on_the_images_that_all_attacks_saw():
    row = columns(
        result("clean", robust="111111", fgsm="111111", zero_gradient="000000"),
        result("pgd10", robust="011111"),
        result("cr", robust="1011"),
    )
    assert (row["pgd10"], row["cr"]) == (5 / 6, 0.75)
    assert (row["worst_case"], row["worst_case_images"]) == (0.5, 4)


def test_columns_are_named_after_attacks():
    attacks = parse_attacks(["PGD-30-3", {"name": "fgsm", "epsilon": ["2/255", 0.1]}, "cr"])
    attacks += parse_attacks({"name": "cr", "weights": "last"})
    names = ["pgd30x3", "fgsm@2/255", "fgsm@0.1", "cr", "cr (last weights)"]
    assert list(column_names(attacks).values()) == names


@pytest.mark.parametrize(
    ("given", "message"),
    [("autoatack", "Did you mean 'autoattack'"), ("pgd", "pgd10"), ("pgdN", "no such attack"),
     ({"name": "cr", "step": 0.1}, "only PGD"), ({"name": "fgsm", "epsilon": 8}, "8/255")],
)  # fmt: skip
def test_bad_attacks(given, message):
    with pytest.raises(InputError, match=message):
        parse_attacks([given])[0].check_norm("linf")


WITHOUT_THE_PACKAGE = """
import json, sys, torch
for name in ("blacksmith", "timm"):
    sys.modules[name] = None
answers = []
for folder in sys.argv[1:]:
    model = torch.jit.load(folder + "/model.pt")
    assert not model.training
    x = torch.linspace(0, 1, 5 * 64).view(5, 1, 8, 8).requires_grad_()
    logits = model.eval()(x)
    answers.append([logits.tolist(), float(torch.autograd.grad(logits[0, 0], x)[0].abs().sum())])
print(json.dumps(answers))
"""


def test_an_export_gives_the_trainer_s_logits_without_this_package(tmp_path):
    expected, x = {}, torch.linspace(0, 1, 5 * 64).view(5, 1, 8, 8)
    for name in ("small_cnn", "small_vit"):
        run = open_run(tmp_path / name, tiny(model=name, select="last"))
        finish(run)
        blacksmith.export(tmp_path / name, tmp_path / f"{name}-export")
        expected[tmp_path / f"{name}-export"] = run._trainer.network.eval()(x)
    printed = subprocess.check_output([sys.executable, "-I", "-c", WITHOUT_THE_PACKAGE, *expected])
    for logits, (exported, gradient) in zip(expected.values(), json.loads(printed), strict=True):
        torch.testing.assert_close(torch.tensor(exported), logits, atol=1e-5, rtol=0)
        assert gradient > 0
    with pytest.raises(InputError, match="exists"):
        blacksmith.export(tmp_path / "small_cnn", tmp_path / "small_vit-export")
