"""What the recorded traces of TRADES, MART, AWP, SORA, ATAS, MultiGrad and LAP do not reach."""

import math

import pytest
import torch

from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.methods.parts.layers import layer_weights, relative_to
from blacksmith.trainable.methods.sora import surviving_slope
from blacksmith.trainable.models.building import build_network
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from blacksmith.trainable.training.schedules import Clock
from tests.support import finish, last_weights, open_run, tiny

ASSETS = Assets()
NAMES = "trades mart at_awp trades_awp sora atas multi_grad v_lap r_lap n_lap".split()
CIFAR = DataShape(class_names=list("0123456789"), channels=3, side=32)
OWN_TRADES = """
from blacksmith import Method, register_method

@register_method("trades")
class Mine(Method):
    def step(self, batch):
        self.update(self.loss(self.forward(batch.images), batch.labels))
"""


def method_and_batch(folder, **changes):
    trainer = open_run(folder, tiny(**changes), ASSETS)._trainer
    return trainer.method, trainer._batches.of_epoch(0)[0]


def on_meta(name, **settings):
    with torch.device("meta"):
        return build_network(ModelSettings(name=name, **settings), CIFAR)


@pytest.mark.parametrize(
    "model", ["small_cnn", {"name": "small_vit", "args": {"depth": 1}}], ids=["cnn", "vit"]
)
@pytest.mark.parametrize("name", NAMES)
def test_resuming_after_every_epoch_gives_the_same_bits(tmp_path, name, model):
    data = {"augment": True, "train_size": 16, "val_size": 4}
    settings = tiny(method=name, model=model, data=data, batch_size=8, on_collapse="continue")
    settings |= {"confirm_after_collapse": False, "probe": {"steps": 1, "gamma_images": 0}}
    finish(open_run(tmp_path / "straight", settings, ASSETS))
    while not (run := open_run(tmp_path / "resumed", settings, ASSETS)).record.is_final:
        run.advance()
    assert last_weights(tmp_path / "resumed") == last_weights(tmp_path / "straight")


@pytest.mark.parametrize(
    ("method", "passes"),
    [
        ("trades", (14, 13)),
        ("mart", (12, 12)),
        ("at_awp", (12, 12)),
        ("trades_awp", (16, 15)),
        ("sora", (2, 2)),
        ("atas", (2, 2)),
        ("multi_grad", (4, 4)),
        ("n_lap", (2, 2)),
    ],
)
def test_a_batch_takes_the_papers_passes(tmp_path, method, passes):
    trainer = open_run(tmp_path, tiny(method=method, data={"train_size": 32}), ASSETS)._trainer
    row = trainer.train_epoch(0)
    assert (row["forward_passes"], row["backward_passes"]) == passes
    assert ("alignment" in row) == (passes[0] < 10)


@pytest.mark.parametrize(("name", "count"), [("wrn_28_10", 36_479_194), ("wrn_34_10", 46_160_474)])
def test_wide_resnets_have_the_published_sizes(name, count):
    assert sum(weight.numel() for weight in on_meta(name).parameters()) == count


def test_a_wide_resnet_trains_and_loads_a_checkpoint_with_an_unused_group(tmp_path):
    settings = parse_settings(tiny(model="WRN-10-1"))
    assert settings.model.name == "wrn_10_1"
    state = ASSETS.initial_network(settings).body.state_dict()
    state["conv1.weight"] += 1
    torch.save(state | {"sub_block1.layer.0.bn1.weight": torch.ones(16)}, tmp_path / "trades.pt")
    model = {"name": "wrn_10_1", "pretrained": str(tmp_path / "trades.pt")}
    run = open_run(tmp_path / "run", tiny(model=model, method="fgsm_fuap", epochs=1))
    assert torch.equal(run._trainer.network.body.conv1.weight, state["conv1.weight"])
    assert finish(run).outcome == "finished"


@pytest.mark.parametrize("name", ["wrn_27_10", "wrn_4_1", "wrn_28_0", "wrn_28_999"])
def test_other_sizes_are_refused(name):
    with pytest.raises(InputError, match="The depth is 10, 16, 22"):
        ASSETS.identify(parse_settings(tiny(model=name)))


@pytest.mark.parametrize(
    ("name", "args", "layers"),
    [("preact_resnet18", {}, 21), ("wrn_34_10", {}, 35), ("small_vit", {"depth": 12}, 50)],
)
def test_the_layer_weights_leave_out_norms_biases_and_embeddings(name, args, layers):
    assert len(layer_weights(on_meta(name, args=args))) == layers


@pytest.mark.parametrize("name", ["preact_resnet18", "wrn_10_2"])
def test_a_shortcut_comes_after_its_block(name):
    sides = [weight.shape[-1] for weight in layer_weights(on_meta(name))[:-1]]
    assert (sides.index(1) - 1) % 2 == 0
    assert sides[sides.index(1) - 2 : sides.index(1)] == [3, 3]


def test_no_gradient_moves_no_weight():
    assert not relative_to(torch.ones(3), torch.zeros(3), 0.1).any()


def test_trades_under_l2_leaves_a_point_without_a_gradient(tmp_path):
    method, batch = method_and_batch(tmp_path, method="trades", norm="l2")
    x = torch.full_like(batch.images, 0.5)
    moved = method.l2_step(x, torch.zeros_like(x), x)
    assert (moved - x).flatten(1).norm(dim=1).tolist() == pytest.approx([0.1] * len(x), rel=1e-4)


def test_mart_starts_unclipped_and_stays_finite_where_probabilities_underflow(tmp_path):
    method, batch = method_and_batch(tmp_path, method="mart")
    assert method.normal_start(batch.images).min() < 0
    clean = torch.tensor([[0.0, 1000, 0]], dtype=torch.float64, requires_grad=True)
    attacked = torch.tensor([[0.0, 0, 1000]], dtype=torch.float64)
    loss = method.mart_loss(clean, attacked, torch.tensor([0]))
    expected = 1000 - math.log(1e-4 + 1e-12) - 5 * 1.0000001 * math.log(1e-12)
    assert loss.item() == pytest.approx(expected, rel=1e-12)
    assert torch.autograd.grad(loss, clean)[0].isfinite().all()


def test_sora_clamps_the_mean_and_survives_a_zero_gradient():
    ones = torch.ones(2, 1, 1, 1)
    assert surviving_slope(ones, -5 * ones) == -1
    assert surviving_slope(ones, torch.tensor([3.0, -2]).view_as(ones)) == 0.5
    assert surviving_slope(0 * ones, ones) == 0


@pytest.mark.parametrize(("batch_size", "ratio"), [(32, 1.0), (64, 2 / 3), (2, 1.75)])
def test_the_scale_of_atas_follows_the_batch_size(tmp_path, batch_size, ratio):
    own = {"name": "atas", "warmup_epochs": 0, "norm_decay": 0}
    method, batch = method_and_batch(tmp_path, method=own, batch_size=batch_size)
    gradient = torch.full_like(batch.images, 0.04 / 8)  # its norm is 0.04
    assert method.step_ratios(batch, gradient).flatten().tolist() == pytest.approx(
        [ratio] * batch_size
    )


@pytest.mark.parametrize(("agreement", "moved"), [(None, [1, 0, 0]), (2, [1, 1, -1])])
def test_multi_grad_moves_where_enough_signs_agree(tmp_path, agreement, moved):
    method, batch = method_and_batch(
        tmp_path, method={"name": "multi_grad", "agreement": agreement}
    )
    batch.images.fill_(0.5)
    votes = iter([[1, 1, -1], [1, 1, -1], [1, -1, 1]])
    method.loss_gradient = lambda *_, **__: torch.tensor(next(votes) + [0.0] * 5)
    seen = []
    method.engine.network.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    method.step(batch)
    assert ((seen[0][0, 0, 0, :3] - 0.5) / 0.1).round().tolist() == moved


def test_lap_moves_nothing_at_a_rate_of_zero_and_predicts_the_move_of_sgd(tmp_path):
    method, batch = method_and_batch(tmp_path, method="v_lap")
    weight = method.weights[0]
    before = weight.detach().clone()
    method.step(batch)
    assert torch.equal(weight, before)
    engine = method.engine
    engine.clock = Clock(1, 3, 0, 3)  # the rate has risen, and the momentum has fallen
    loss = method.loss(method.forward(batch.images), batch.labels)
    (gradient,) = torch.autograd.grad(loss, weight, retain_graph=True)
    move = engine.groups["all"].sgd_move(weight, gradient, engine.clock)
    method.update(loss)
    torch.testing.assert_close(weight - before, move)


def test_lap_takes_sgd_alone_and_warns_at_another_radius():
    settings = parse_settings(tiny(method="n_lap", model="small_vit"))
    assert settings.optimizer.name == "sgd"
    assert "tuned for ε = 8/255" in ASSETS.warnings(settings)[0]
    assert not ASSETS.warnings(parse_settings(tiny(method="n_lap", epsilon="8/255")))
    with pytest.raises(InputError, match="n_lap is defined for plain sgd only"):
        parse_settings(tiny(method="n_lap", optimizer="adamw"))


def test_the_triangle_has_a_floor_and_a_choice_of_momentum():
    schedule = {"name": "triangle", "floor": 0.05, "momentum_drop": 0}
    triangle = parse_settings(tiny(schedule=schedule)).schedule
    rates = [triangle.at(Clock(epoch, 4, 0, 1)) for epoch in range(3)]
    assert [rate.lr_share for rate in rates] == pytest.approx([0.05, 0.525, 1])
    assert not any(rate.momentum_shift for rate in rates)


@pytest.mark.parametrize("name", ["trades", "n_fgsm"])
def test_a_method_file_may_use_a_built_in_name_and_a_program_may_not(tmp_path, name):
    text = OWN_TRADES.replace("trades", name)
    (tmp_path / "own.py").write_text(text)
    in_file = parse_settings(tiny(method={"name": name, "file": str(tmp_path / "own.py")}))
    assert in_file.method._method.__name__ == "Mine"
    assert "method.file" in Assets().identify(in_file).contents
    with pytest.raises(InputError, match="put the class into a method file"):
        exec(text, {"__name__": "__main__"})
    assert parse_settings(tiny(method=name)).method._method.__name__ != "Mine"
