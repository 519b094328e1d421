"""fp32 is exact whatever the process has asked for, and fp16 loses no gradient."""

import contextlib

import pytest
import safetensors.torch
import torch
from torch import nn

import blacksmith
from blacksmith.common.storage import store
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.runtime import hardware
from blacksmith.trainable.runtime.exact import exact_fp32
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import CPU
from blacksmith.trainable.training import loss_scale
from tests.support import finish, last_weights, open_run, tiny

BACKENDS = torch.backends


def switches():
    kernels = (BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.mkldnn.matmul)
    seen = [kernel.fp32_precision for kernel in kernels]
    with contextlib.suppress(RuntimeError):  # once the newer switches have been used alone
        seen += [BACKENDS.cuda.matmul.allow_tf32, BACKENDS.cudnn.allow_tf32]
    return seen


@pytest.mark.parametrize(
    "ask_for_less",
    [
        lambda: torch.set_float32_matmul_precision("high"),
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
    ],
)
def test_tf32_is_off_in_training_and_judging_and_is_then_put_back(tmp_path, ask_for_less):
    seen = []
    with exact_fp32():  # so that later tests meet torch's defaults
        BACKENDS.cudnn.allow_tf32 = True
        ask_for_less()
        asked = switches()
        run = open_run(tmp_path, tiny(epochs=1))
        network = run._trainer.network
        network.register_forward_hook(lambda *_: seen.append(switches()))
        finish(run)
        with pytest.warns(UserWarning, match="near chance"):
            blacksmith.evaluate_model(
                network, torch.zeros(20, 1, 8, 8), [*range(10)] * 2, 0.1, "fgsm"
            )
        assert switches() == asked
    assert "tf32" in asked
    assert seen
    assert all(one == ["ieee", "ieee", "ieee", False, False] for one in seen)


def linear_model(weight_size):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    model[1].weight.data *= weight_size
    model[1].bias.data = torch.tensor([14.0, 0.0, 0.0])
    return model


@pytest.mark.parametrize("weight_size", [1e-3, 1e4], ids=["underflows", "overflows"])
def test_an_attack_in_fp16_gets_the_gradient_of_fp32(weight_size):
    model, labels = linear_model(weight_size), torch.zeros(8, dtype=torch.int64)
    images = torch.rand(8, 1, 4, 4) * min(1, 1 / weight_size)
    gradients = {}
    for precision in ("fp32", "fp16"):
        with under_attack(model, Hardware(CPU, precision)) as attacked:
            gradients[precision] = attacked.logits_and_gradient(images, labels)[1]
    assert gradients["fp32"].ne(0).all()
    assert (gradients["fp16"] - gradients["fp32"]).norm() < 0.02 * gradients["fp32"].norm()


def test_a_training_attack_in_fp16_gets_the_gradient_of_fp32(tmp_path):
    gradients = {}
    for precision in ("fp32", "fp16"):
        method = open_run(tmp_path / precision, tiny(precision=precision))._trainer.method
        images = torch.linspace(0, 1, 32 * 64).view(32, 1, 8, 8).requires_grad_()
        loss = method.loss(method.forward(images), torch.arange(32) % 10)
        # As for a confident model, the logits' gradient is under 6e-8, the least fp16 number.
        gradients[precision] = method.gradient(1e-6 * loss, images)
    assert (gradients["fp16"] - gradients["fp32"]).norm() < 0.1 * gradients["fp32"].norm()


def flat_weights(run):
    return torch.cat([weight.detach().flatten() for weight in run._trainer.network.parameters()])


@pytest.mark.parametrize("method", ["n_fgsm", "free_at", "grad_align", "blacksmith"])
def test_fp16_trains_as_fp32_does_and_resumes_bit_for_bit(tmp_path, method):
    settings = tiny(
        method=method,
        model="small_vit",
        data={"train_size": 32, "val_size": 4},
        batch_size=16,
        epochs=2,
        grad_clip=1.0,
        optimizer={"name": "sgd", "lr": 0.01},
        confirm_after_collapse=False,
        probe={"gamma_images": 0},
    )
    moves = {}
    for precision in ("fp32", "fp16"):
        run = open_run(tmp_path / precision, settings | {"precision": precision})
        before = flat_weights(run)
        assert finish(run).precision == precision
        moves[precision] = flat_weights(run) - before
    assert 0 < (moves["fp16"] - moves["fp32"]).norm() < 0.1 * moves["fp32"].norm()
    for _ in range(2):
        open_run(tmp_path / "resumed", settings | {"precision": "fp16"}).advance()
    assert last_weights(tmp_path / "resumed") == last_weights(tmp_path / "fp16")


def test_steps_that_overflow_are_left_out_until_the_scale_fits_and_it_is_stored(tmp_path):
    settings = tiny(
        precision="fp16", data={"train_size": 32, "val_size": 4}, on_collapse="continue"
    )
    run = open_run(tmp_path, settings)
    run._trainer.engine.loss_scale.restore(torch.tensor([2.0**40, 0]))
    before = flat_weights(run)
    run.advance()
    assert flat_weights(run).equal(before)
    stored = safetensors.torch.load(run._folder.load(run.record.resume["training"]))
    assert not any(tensor.any() for key, tensor in stored.items() if "momentum" in key)
    assert open_run(tmp_path, settings)._trainer.engine.loss_scale.state().tolist() == [2.0**39, 0]


def test_trades_attack_does_not_overflow_in_fp16(tmp_path, monkeypatch):
    overflowed = []
    unscaled = loss_scale.LossScale.unscaled

    def watched(scale, gradient):
        overflowed.append(not gradient.isfinite().all())
        return unscaled(scale, gradient)

    settings = tiny(method="trades", precision="fp16", epochs=1, data={"train_size": 128})
    run = open_run(tmp_path, settings | {"batch_size": 128, "epsilon": 0.3})
    with torch.no_grad():
        run._trainer.network.body.head.weight.mul_(30)  # as confident as a trained model
    monkeypatch.setattr(loss_scale.LossScale, "unscaled", watched)
    run.advance()
    assert overflowed == [False] * 10
    assert "method.fp16" in RunFolder(store.Store.at(tmp_path)).description().contents


def test_a_sweep_resolves_its_precision_once_on_mock_hardware(tmp_path, monkeypatch):
    assets = Assets()
    precisions = []
    for seed, has_bf16 in enumerate([False, True]):
        monkeypatch.setattr(hardware, "has_bf16", lambda _, answer=has_bf16: answer)
        spec = assets.identify(assets.parse(tiny(precision="auto", epochs=1, seed=seed)))
        spec.describe_in(folder := RunFolder.of_sweep(store.Store.at(tmp_path), spec.id))
        precisions.append(finish(Run(spec.settings, folder, assets, "cpu")).precision)
    assert precisions == ["fp32", "fp32"]
