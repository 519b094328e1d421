"""The CUDA path. These tests skip on a machine without an NVIDIA GPU."""

import math

import pytest
import torch

import blacksmith
from blacksmith.sweeps.commands.evaluate_model import evaluate_from_elsewhere
from blacksmith.trainable.methods.registry import METHODS, is_built_in
from blacksmith.trainable.run.assets import Assets
from tests.support import finish, open_run, tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
ASSETS = Assets()
CASES = [
    (name, model)
    for name, method in METHODS.items()
    for model in ("small_cnn", "small_vit")
    if is_built_in(method) and (model == "small_vit" or not name.startswith("blacksmith"))
]


def flat_weights(run):
    return torch.cat([weight.detach().flatten() for weight in run._trainer.network.parameters()])


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(("method", "model"), CASES)
def test_every_method_trains_and_resumes(tmp_path, method, model, precision):
    settings = tiny(
        method=method, model=model, precision=precision, on_collapse="continue", average_decay=0.5
    )
    open_run(tmp_path, settings, ASSETS, device="cuda").advance()
    record = finish(open_run(tmp_path, settings, ASSETS, device="cuda"))
    assert (record.outcome, record.precision, len(record.history)) == ("finished", precision, 3)
    assert all(math.isfinite(row["train_loss"]) for row in record.history)
    assert record.environments[0]["device"] == torch.cuda.get_device_name()


@pytest.mark.parametrize("model", ["small_cnn", "small_vit"])
def test_a_method_without_random_draws_trains_as_on_the_cpu(tmp_path, model):
    losses = {}
    for device in ("cpu", "cuda"):
        run = open_run(tmp_path / device, tiny(method="fgsm_at", model=model), device=device)
        losses[device] = [row["train_loss"] for row in finish(run).history]
    assert losses["cuda"] == pytest.approx(losses["cpu"], rel=0.01)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_attack_runs_and_the_model_exports(tmp_path, precision):
    attacks = ["fgsm", "pgd10x2", "apgd", "cr", {"name": "autoattack", "images": 4}]
    attacks.append({"name": "cascade", "audit": 2})
    settings = tiny(epochs=6, precision=precision, evaluate=attacks)
    (run,) = blacksmith.train(settings, out=tmp_path / "run", device="cuda").runs.to_dict("records")
    assert run["clean"] > run["fgsm"] >= run["apgd"] > 0
    assert run["cascade"] == pytest.approx(run["apgd"], abs=0.03)
    model, *_ = blacksmith.export(tmp_path / "run", tmp_path / "exported")
    assert torch.jit.load(model)(torch.rand(3, 1, 8, 8)).shape == (3, 10)


@pytest.mark.parametrize("kind", ["script", "export"])
def test_a_file_that_was_saved_on_a_cpu_is_attacked_on_the_gpu(tmp_path, kind):
    settings = tiny(model="small_vit", epochs=6, epsilon=0.02, evaluate=["cascade"])
    own = blacksmith.train(settings, out=tmp_path / "run", device="cuda").runs.iloc[0]
    file, *_ = blacksmith.export(tmp_path / "run", tmp_path / "exported")
    if kind == "export":
        file = tmp_path / "net.pt2"
        network = blacksmith.load_model(tmp_path / "run")
        torch.export.save(torch.export.export(network, (torch.rand(64, 1, 8, 8),)), file)
    problem = {key: settings[key] for key in ("data", "epsilon", "batch_size")}
    found = evaluate_from_elsewhere(str(file), problem, ["cascade"], None).runs.iloc[0]
    assert (found["clean"], found["cascade"]) == (own["clean"], own["cascade"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "model"),
    [("fgsm_rs", "small_cnn"), ("grad_align", "small_cnn"), ("blacksmith", "small_vit")],
)
def test_compiling_changes_only_the_rounding(tmp_path, method, model):
    moves = []
    for compile in (False, True):
        optimizer = {"name": "sgd", "lr": 0.02}
        settings = tiny(method=method, model=model, optimizer=optimizer, compile=compile)
        run = open_run(tmp_path / str(compile), settings, device="cuda")
        before = flat_weights(run)
        finish(run)
        moves.append(flat_weights(run) - before)
    assert (moves[0] - moves[1]).norm() < 0.05 * moves[0].norm()
