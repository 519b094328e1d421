"""Steps that are replayed as graphs: on the GPU if there is one, and else on the stand-in."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from benchmarks.host_calls import calls_in_a_step
from benchmarks.timing import Scale
from blacksmith.trainable.data.batches import TrainingBatches
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.models.saved import packed
from blacksmith.trainable.run import replay
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.graphs import EAGER_SWITCH, GRAPHS, eager_because
from blacksmith.trainable.runtime.hardware import Hardware
from tests.manual import files_in
from tests.support import finish, open_run, tiny

ASSETS = Assets()
OWN_STEPS = str(Path(__file__).with_name("own_steps.py"))
REPLAYED = [name for name, method in METHODS.items() if is_built_in(method) and name != "nu_at"]
# Its 17 batches end in a short one, and its ramp ends within the second epoch.
RECIPE = {
    "data": {"augment": True, "train_size": 66},
    "batch_size": 4,
    "optimizer": {"name": "sgd", "lr": 0.02},
    "schedule": "cyclic",
    "epsilon_ramp": 0.5,
    "average_decay": 0.9,
    "label_smoothing": 0.1,
    "on_collapse": "continue",
    "confirm_after_collapse": False,
}


def recipe(method, /, **changes):
    block = {"name": method, "file": None if method in METHODS else OWN_STEPS}
    if method in METHODS and "attack_steps" in METHODS[method].Settings.model_fields:
        block["attack_steps"] = 2
    model = "small_cnn"
    if method.startswith("blacksmith"):
        model = {"name": "small_vit", "args": {"depth": 2, "drop_path_rate": 0.1}}
    return tiny(**{**RECIPE, "method": block, "model": model, **changes})


def trainer_of(given, device):
    settings = ASSETS.parse(given)
    hardware = Hardware.pick(settings.precision, device)
    train, validation, _ = ASSETS.source(settings.data).split(settings.data, settings.seed)
    options = settings.batch_size, settings.data.augment, settings.seed, hardware.device
    batches = TrainingBatches(train, *options, 10, ASSETS.extra_of(settings, validation))
    return Trainer(settings, ASSETS.initial_network(settings), batches, 10, hardware)


def trained(given, device, resumed=False, rescuing=False):
    """The trainer after three epochs, and their rows."""
    trainer, rows = trainer_of(given, device), []
    for epoch in range(3):
        if resumed and epoch == 2:
            files = {part: packed(tensors) for part, tensors in trainer.state().items()}
            trainer = trainer_of(given, device)
            trainer.restore({part: safetensors.torch.load(file) for part, file in files.items()})
        rows.append(trainer.train_epoch(epoch, rescuing))
    return trainer, rows


def flat_state(trainer):
    parts = trainer.state().values()
    return torch.cat([part[key].flatten().double().cpu() for part in parts for key in sorted(part)])


def assert_ends_as_eagerly(given, device, **options):
    """Return the shares of the batches that were replayed, and the last cause of not doing so."""
    with eager_because("this is the reference"):
        eager, eager_rows = trained(given, device, **options)
    replayed, rows = trained(given, device, resumed=True, **options)
    rounding = 0.02 if device == "cuda" else 0  # the stand-in repeats each sum
    gap = (flat_state(replayed) - flat_state(eager)).abs().sum()
    assert gap <= rounding * flat_state(eager).abs().sum()
    for row, eager_row in zip(rows, eager_rows, strict=True):
        for column in eager_row.keys() - {"train_seconds", "peak_memory_gb"}:
            assert row[column] == pytest.approx(eager_row[column], abs=5 * rounding), column
    return [row["replayed_share"] for row in rows], replayed.eager_because


def test_extra_images_and_every_augmentation_are_replayed_and_resumed(graph_device, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(50, 8, 8), dtype="u1")
    np.savez(tmp_path / "more.npz", image=images, label=np.arange(50) % 10)
    data = RECIPE["data"] | {
        "augment": ["randaugment", "crop", "flip", "cutout", "cutmix", "mixup"],
        "extra": {"path": str(tmp_path / "more.npz"), "share": 0.5},
    }
    shares, cause = assert_ends_as_eagerly(recipe("n_fgsm", data=data), graph_device)
    assert cause is None
    assert min(shares) > 0


@pytest.mark.parametrize("method", REPLAYED)
def test_a_replayed_and_resumed_method_ends_as_an_eager_one(graph_device, method):
    shares, cause = assert_ends_as_eagerly(recipe(method), graph_device)
    assert cause is None
    assert min(shares) > 0


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("fgsm_at", {"guard": True}),
        ("blacksmith", {"guard": True, "grad_clip": 1}),
        ("n_fgsm", {"precision": "bf16", "optimizer": "adamw", "schedule": "one_cycle"}),
        ("n_fgsm", {"precision": "fp16", "optimizer": {"momentum": 0}}),
        ("fgsm_rs", {"norm": "l2", "epsilon": 0.5, "schedule": "cosine"}),
        ("blacksmith", {"optimizer": {"name": "sgd", "nesterov": True, "layer_decay": 0.5}}),
        ("trades", {"norm": "l2", "epsilon": 0.5}),
        ("elle", {"method": {"name": "elle", "adaptive": True}}),
        ("liet", {"method": {"name": "liet", "refresh_period": 2}, "epsilon_ramp": 0}),
        ("fgsm_pgi", {"method": {"name": "fgsm_pgi", "align": True}}),
        ("free_at", {"method": {"name": "free_at", "carry": True}}),
    ],
)
def test_so_does_one_under_other_settings(graph_device, monkeypatch, method, changes):
    monkeypatch.setattr("blacksmith.trainable.collapse.guard.EARLY_AIM", 2.0)  # so that it acts
    shares, cause = assert_ends_as_eagerly(recipe(method, **changes), graph_device)
    assert cause is None
    assert min(shares) > 0


@pytest.mark.parametrize("method", ["fgsm_rs", "blacksmith"])
def test_so_does_a_rescue(graph_device, method):
    shares, _ = assert_ends_as_eagerly(recipe(method), graph_device, rescuing=True)
    assert min(shares) > 0


def test_so_do_images_that_stay_on_the_host(graph_device, monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.data.batches.memory_of", lambda _: 1000)
    shares, _ = assert_ends_as_eagerly(recipe("n_fgsm"), graph_device)
    assert min(shares) > 0


@pytest.mark.parametrize(
    "method", ["follows_the_number", "branches_late", "rebinds_buffers", "skips_updates"]
)
def test_a_user_s_method_is_replayed_with_no_change(graph_device, method):
    shares, cause = assert_ends_as_eagerly(recipe(method), graph_device)
    assert cause is None
    assert min(shares) > 0


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("counts", "its Python changes self.count"),
        ("counts_in_a_global", "its Python changes its class or a global"),
        ("iterates", "its Python changes self.weights"),
        ("needs_a_plain_number", "a changing number"),
        ("draws_in_python", "its Python changes the host's random numbers"),
        ("draws_in_numpy", "its Python changes self.chance"),
        ("reads_the_device", "it waits for the device"),
        ("keeps_a_buffer_s_past", "its Python changes self.before"),
        ("gathers_gradients", "its Python changes the network"),
        ("hides_a_number", "its graph gives"),
        ("fails_in_a_capture", "OutOfMemoryError: there is no room"),
        ("nu_at", "it waits for the device"),
    ],
)
def test_a_step_that_a_graph_would_get_wrong_trains_eagerly(graph_device, method, expected):
    shares, cause = assert_ends_as_eagerly(recipe(method), graph_device)
    assert expected in cause
    assert shares == [0, 0, 0]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_memory_that_runs_out_beside_the_graphs_costs_no_step(graph_device, monkeypatch, precision):
    graphs = GRAPHS[graph_device]
    warm_up = graphs.warm_up

    def full_in_a_check(self, work):
        result = warm_up(self, work)
        if work.args[-1] == 3:
            raise torch.OutOfMemoryError
        return result

    monkeypatch.setattr(graphs, "warm_up", full_in_a_check)
    _, cause = assert_ends_as_eagerly(recipe("sora", precision=precision), graph_device)
    assert "OutOfMemoryError" in cause


def test_a_step_with_many_paths_is_not_captured_without_end(graph_device, monkeypatch):
    monkeypatch.setattr(replay, "_MOST_PATHS", 1)
    _, cause = assert_ends_as_eagerly(recipe("gat"), graph_device)
    assert "more than 1 paths" in cause


@pytest.mark.parametrize("overflows", [False, True])
def test_rates_in_tensors_move_the_weights_as_plain_ones_do(graph_device, monkeypatch, overflows):
    def after_some_steps():
        trainer = trainer_of(recipe("natural", precision="fp16", data={"train_size": 24}), device)
        trainer.train_epoch(0)
        if overflows:
            trainer.engine.loss_scale.restore(torch.tensor([2.0**40, 0]))
            trainer.engine.loss_scale.abandon_step()
        trainer.train_epoch(1)
        return flat_state(trainer)

    device = graph_device
    in_tensors = after_some_steps()
    monkeypatch.delitem(GRAPHS, device)
    torch.testing.assert_close(in_tensors, after_some_steps(), atol=2e-3, rtol=0.01)


@pytest.mark.parametrize(("model", "method"), [("resnet", "n_fgsm"), ("vit", "blacksmith")])
def test_a_replayed_step_takes_the_host_a_few_calls(model, method):
    eager, replayed = calls_in_a_step(model, method, Scale(True, 1, Hardware.pick()))
    assert replayed < 10 < 100 < eager


def test_a_run_records_what_it_replayed_and_why_not(graph_device, tmp_path, monkeypatch):
    (tmp_path / "mixed.py").write_text(files_in("docs/own-code.md")["mixed.py"])
    documented = recipe("natural") | {
        "method": {"name": "mixed_fgsm", "file": str(tmp_path / "mixed.py")}
    }
    record = finish(open_run(tmp_path / "replayed", documented, ASSETS, graph_device))
    assert record.history[0]["replayed_share"] == 12 / 17
    assert "eager_because" not in record.environments[0]

    run = open_run(tmp_path / "caught", recipe("counts"), ASSETS, graph_device)
    (environment,) = finish(run).environments
    assert environment["eager_because"] == "its Python changes self.count"
    assert run.take_warnings() == [
        "its steps run without CUDA graphs, since its Python changes self.count"
    ]

    monkeypatch.setenv(EAGER_SWITCH, "1")
    switched_off = finish(open_run(tmp_path / "off", documented, ASSETS, graph_device))
    assert switched_off.environments[0]["eager_because"] == "BLACKSMITH_EAGER is set"
    assert "replayed_share" not in switched_off.history[0]
