"""Every registered method, and the branches that the recorded traces never reach."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from blacksmith.common.errors import InputError
from blacksmith.trainable.methods.fgsm_pco import Pco
from blacksmith.trainable.methods.grad_align import misalignment
from blacksmith.trainable.methods.parts.forge_rate import ForgeRate
from blacksmith.trainable.methods.parts.losses import doubly_smoothed, jensen_shannon, l1_normalized
from blacksmith.trainable.methods.registry import METHODS, is_built_in, method_class
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.settings import parse_settings
from tests.support import finish, last_weights, open_run, tiny

ASSETS = Assets()
BUILT_IN = [name for name, method in METHODS.items() if is_built_in(method)]
CASES = [
    (name, model)
    for name in BUILT_IN
    for model in ("small_cnn", "small_vit")
    if model == "small_vit" or not name.startswith("blacksmith")
]


def trainer_of(folder, **changes):
    return open_run(folder, tiny(**changes), ASSETS)._trainer


def first_batch(trainer):
    return trainer._batches.of_epoch(0)[0]


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(("method", "model"), CASES)
def test_every_method_trains(tmp_path, method, model, precision):
    small = {"data": {"train_size": 24, "val_size": 4}, "batch_size": 8, "epochs": 2}
    settings = tiny(
        method=method, model=model, precision=precision, on_collapse="continue", **small
    )
    run = open_run(
        tmp_path,
        settings | {"label_smoothing": 0.1, "probe": {"steps": 1, "gamma_images": 0}},
        ASSETS,
    )
    before = [weight.detach().clone() for weight in run._trainer.network.parameters()]
    record = finish(run)
    assert (record.outcome, record.precision) == ("finished", precision)
    assert all(math.isfinite(row["train_loss"]) for row in record.history)
    after = list(run._trainer.network.parameters())
    assert sum(not torch.equal(a, b) for a, b in zip(before, after, strict=True)) > len(after) / 2
    assert all(weight.grad is None for weight in after)


@pytest.mark.parametrize(
    "method",
    [
        "fgsm_mep_cs",
        "fgsm_fuap",
        "liet",
        "blacksmith_rs",
        {"name": "elle", "adaptive": True},
        {"name": "free_at", "carry": True},
        {"name": "fgsm_pco", "align": True},
    ],
    ids=str,
)
def test_resuming_after_every_epoch_gives_the_same_bits(tmp_path, method):
    model = (
        {"name": "small_vit", "args": {"drop_rate": 0.1}}
        if method == "blacksmith_rs"
        else "small_cnn"
    )
    settings = tiny(method=method, model=model, epochs=4, average_decay=0.5, data={"augment": True})
    straight = finish(open_run(tmp_path / "straight", settings, ASSETS))
    while not (run := open_run(tmp_path / "resumed", settings, ASSETS)).record.is_final:
        run.advance()
    assert last_weights(tmp_path / "resumed") == last_weights(tmp_path / "straight")
    assert [r["train_loss"] for r in run.record.history] == [
        r["train_loss"] for r in straight.history
    ]


@pytest.mark.parametrize(
    ("method", "forward", "backward"),
    [("natural", 1, 1), ("fgsm_at", 2, 2), ("pgd2", 3, 3), ("pgd_at", 11, 11), ("free_at", 4, 4)],
)
def test_passes_are_counted(tmp_path, method, forward, backward):
    row = trainer_of(tmp_path, method=method).train_epoch(0)
    assert (row["forward_passes"], row["backward_passes"]) == (3 * forward, 3 * backward)


def test_forging_leaves_the_upper_half_alone_and_attacks_through_three_blocks_of_four(tmp_path):
    trainer = trainer_of(
        tmp_path, model="small_vit", method={"name": "blacksmith", "forge_rate": 1}
    )
    before = {key: value.clone() for key, value in trainer.network.body.state_dict().items()}
    row = trainer.train_epoch(0)
    for key, value in trainer.network.body.state_dict().items():
        is_frozen = key.startswith(("blocks.2", "blocks.3", "head"))
        assert torch.equal(value, before[key]) == is_frozen, key
    assert row["forward_passes"] == 3 * (2 * 3 / 4 + 1)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [0.8] * 5),
        ("step", [0.8, 0.8, 0.8, 0.2, 0.2]),
        ("linear", [0.8, 0.65, 0.5, 0.35, 0.2]),
        ("cosine", [0.8, 0.7121, 0.5, 0.2879, 0.2]),
    ],
)
def test_forge_rate_schedules(schedule, rates):
    rate = ForgeRate(schedule=schedule, start=0.8, end=0.2)
    assert [rate.in_epoch(epoch, 5) for epoch in range(5)] == pytest.approx(rates, abs=1e-4)


@pytest.mark.parametrize(
    ("method", "reach"), [("fgsm_at", 1), ("fgsm_rs", 1), ("n_fgsm", 3), ("elle", 2.25)]
)
def test_single_step_attacks_reach_as_far_as_specified(tmp_path, method, reach):
    trainer = trainer_of(tmp_path, method=method)
    batch = first_batch(trainer)
    end = trainer.method.attack(batch).end
    assert float((end - batch.images).abs().max()) == pytest.approx(0.1 * reach, rel=0.01)
    assert 0 <= end.min() <= end.max() <= 1


@given(
    st.lists(st.integers(-3, 3), min_size=12, max_size=12), st.sampled_from([0, 0.35, 0.45, 0.9])
)
def test_zero_grad_zeroes_what_is_strictly_below_the_quantile_ties_too(values, quantile):
    gradient = torch.tensor(values, dtype=torch.float64).view(1, 3, 2, 2)
    settings = parse_settings(tiny(method={"name": "zero_grad", "zero_quantile": quantile})).method
    expected = torch.where(gradient.abs() < gradient.abs().quantile(quantile), 0, gradient)
    assert torch.equal(method_class(settings)(settings, None).direction(gradient), expected)


def test_grad_align_skips_samples_without_a_gradient():
    first = torch.tensor([[1.0, 0], [0, 0], [1, 0]])
    second = torch.tensor([[0.0, 2], [1, 1], [0, 0]], requires_grad=True)
    penalty = misalignment(first, second)
    assert penalty.item() == 1  # only the first pair counts, and it is at a right angle
    assert torch.autograd.grad(penalty, second)[0].tolist() == [[-0.5, 0], [0, 0], [0, 0]]
    assert misalignment(0 * first, second).item() == 0


def aaer(**own):
    settings = parse_settings(tiny(method={"name": "rs_aaer", **own})).method
    return method_class(settings)(settings, None)


@pytest.mark.parametrize(("shift", "counted"), [(3.0, 8.0), (20.0, 100.0)])
def test_aaer_caps_the_logit_shift(shift, counted):
    after = torch.tensor([[shift, 0], [-1, 0]], requires_grad=True)
    penalty = aaer().penalty(torch.zeros(2, 2), after, torch.tensor([0, 0]))
    drop = math.log(2) - math.log1p(math.exp(-shift))
    assert penalty.item() == pytest.approx(0.5 * (2.5 * drop + 1.5 * counted))
    assert torch.autograd.grad(penalty, after)[0].any() == (counted < 100)


def test_aaer_has_no_penalty_when_all_are_abnormal():
    after = torch.tensor([[3.0, 0], [1, 0]])
    assert aaer().penalty(torch.zeros(2, 2), after, torch.tensor([0, 0])) == 0


def test_aaer_offers_the_loss_drop_weight_only_with_its_gradient():
    with pytest.raises(InputError, match=r"no effect unless method\.loss_drop_gradient"):
        aaer(loss_drop_weight=9)
    after = torch.tensor([[20.0, 19], [-1, 0]], requires_grad=True)
    method = aaer(loss_drop_weight=9, loss_drop_gradient=True)
    penalty = method.penalty(torch.zeros(2, 2), after, torch.tensor([0, 0]))
    assert torch.autograd.grad(penalty, after)[0][0, 0] == pytest.approx(4.5 / (1 + math.e))


def test_pco_takes_the_absolute_value():
    assert Pco.inconsistency(torch.ones(1), torch.full([1], 3.0), torch.zeros(1)) == 8


def test_the_router_chooses_before_its_relu(tmp_path):
    trainer = trainer_of(tmp_path, method={"name": "fgsm_fuap", "prior_count": 3})
    trainer.method.router.hidden.weight.data.zero_()
    trainer.method.router.hidden.bias.data = torch.tensor([-3.0, -1.0, -2.0])
    assert set(trainer.method.route(first_batch(trainer))[1].tolist()) == {1}


@pytest.mark.parametrize(
    ("sigmas", "weights"), [(0.1, [0, 0, 1, 0.5]), (1.3, [0, 0, 1, 0.5]), (1.5, [0] * 4)]
)
def test_adaptive_elle_waits_for_three_values_and_uses_the_population_deviation(
    tmp_path, sigmas, weights
):
    # After 0, 1 and 10, the last is 1.41 population deviations above the mean, or 1.15 sample ones.
    own = {"name": "elle", "adaptive": True, "spike_sigmas": sigmas, "weight_fade": 0.5}
    method, seen = trainer_of(tmp_path, method=own).method, []
    for curvature in (0.0, 1.0, 10.0, 0.0):
        method.adapt(torch.tensor(curvature))
        seen.append(float(method.weight))
    assert seen == weights


def test_shared_loss_terms(tmp_path):
    method = trainer_of(tmp_path, method="fgsm_pco", label_smoothing=0.4).method
    logits = torch.zeros(1, 10, requires_grad=True)
    (gradient,) = torch.autograd.grad(doubly_smoothed(method, logits, torch.tensor([3])), logits)
    assert 0.1 - gradient[0, 3].item() == pytest.approx(0.40)  # the target's true-class mass
    apart = torch.tensor([[1000.0, 0]])
    assert jensen_shannon(apart, -apart).item() == pytest.approx(math.log(2))
    assert not l1_normalized(torch.zeros(3)).any()


@pytest.mark.parametrize(
    ("changes", "dtype"),
    [
        ({"epsilon": "8/255"}, torch.int8),
        ({"epsilon": "200/255"}, torch.int16),
        ({"epsilon": 0.1}, torch.float32),
        ({"epsilon": "8/255", "epsilon_ramp": 0.5}, torch.float32),
        ({"epsilon": "8/255", "method": {"step_ratio": 0.3}}, torch.float32),
    ],
)
def test_start_memory_is_compact_only_where_that_is_exact(tmp_path, changes, dtype):
    method = {"name": "fgsm_pgi", **changes.get("method", {})}
    assert trainer_of(tmp_path, **changes | {"method": method}).method.starts.rows.dtype == dtype


def test_aligned_memory_moves_with_the_crop_and_the_flip(tmp_path):
    method = {"name": "fgsm_pgi", "align": True}
    trainer = trainer_of(tmp_path, method=method, data={"augment": True})
    memory, batch = trainer.method.history, first_batch(trainer)
    originals = trainer._batches.images.permute(0, 3, 1, 2) / 255
    memory.rows.copy_(originals)
    assert not torch.equal(batch.images, originals[batch.indices])
    assert torch.equal(memory.read(batch), batch.images)
    memory.write(batch, -batch.images)
    assert torch.equal(memory.read(batch), -batch.images)
    assert torch.equal(memory.rows.abs(), originals)


def test_constants_scale_with_the_epochs_and_with_epsilon(tmp_path):
    gat, weights = trainer_of(tmp_path / "gat", method="gat", epochs=50).method, []
    for epoch in (42, 43):
        gat.start_epoch(epoch)
        weights.append(gat.weight)
    assert weights == [10, 40]
    for levels, expected in ((8, (1, True)), (9, (2, False))):
        liet = trainer_of(tmp_path / str(levels), method="liet", epsilon=levels / 255).method
        assert (liet.noise_ratio, liet.projects) == expected
    for epochs, count in ((3, 1), (4, 0)):
        settings = parse_settings(tiny(method="fgsm_rs_cs", epochs=epochs))
        assert len(method_class(settings.method).warnings(settings.training)) == count


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gat", "double_softmax", False),
        ("fgsm_uap", "consistency_in_priors", False),
        ("free_at", "carry", True),
    ],
)
def test_each_repair_changes_training(tmp_path, name, key, value):
    losses = [
        finish(open_run(tmp_path / str(n), tiny(method=own), ASSETS)).history[-1]["train_loss"]
        for n, own in enumerate([name, {"name": name, key: value}])
    ]
    assert losses[0] != losses[1]


def test_label_smoothing_reaches_the_loss(tmp_path):
    method = trainer_of(tmp_path, label_smoothing=0.4).method
    logits, labels = torch.tensor([[2.0, 0]]), torch.tensor([0])
    assert method.loss(logits, labels) == functional.cross_entropy(
        logits, torch.tensor([[0.8, 0.2]])
    )
