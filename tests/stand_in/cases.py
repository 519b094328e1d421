"""The product on the stand-in accelerator. `test_stand_in.py` runs these in their own process."""

import math
import re

import pytest
import safetensors.torch
import torch

import blacksmith
from blacksmith.trainable.attacks.ascent import Steps
from blacksmith.trainable.attacks.attacked_model import under_attack
from blacksmith.trainable.attacks.pgd import PgdSteps, pgd
from blacksmith.trainable.attacks.target import Target
from blacksmith.trainable.data.batches import on_device, to_pixels
from blacksmith.trainable.methods.registry import METHODS
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.run.run import Run
from blacksmith.trainable.run.trainer import Trainer
from blacksmith.trainable.runtime.hardware import Hardware
from blacksmith.trainable.runtime.randomness import HostDraws, generator
from tests.manual import files_in
from tests.stand_in import device as stand_in
from tests.support import command, finish, last_weights, open_run, tiny

DEVICE = stand_in.install()
ASSETS = Assets()
SMALL = {
    "data": {"train_size": 24, "val_size": 8},
    "batch_size": 8,
    "epochs": 2,
    "on_collapse": "continue",
    "confirm_after_collapse": False,
}
BUFFERED = """
import torch
from blacksmith import Method, register_method

@register_method("buffered")
class Buffered(Method):
    def setup(self):
        self.register_buffer("delta", torch.zeros(self.engine.image_shape))
        self.register_buffer("steps", torch.zeros(1, dtype=torch.int64))
        self.blur = torch.nn.Conv2d(1, 1, 3, padding=1)

    def step(self, batch):
        self.steps += 1
        assert self.steps.dtype == torch.int64
        self.update(self.loss(self.forward(self.blur(batch.images) + self.delta), batch.labels))
"""


@pytest.fixture(autouse=True)
def _counts_as_a_gpu(monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.runtime.gpu.GPU_TYPES", (DEVICE.type,))


@pytest.fixture
def waits_in_steps(monkeypatch):
    """For each batch on the stand-in, the host's waits in making it and in training on it."""
    steps, train_on, marks = [], Trainer._train_on, {}

    def counted(trainer, batches, number, *arguments):
        begun = marks.get(id(trainer)) if number else len(stand_in.WAITS)
        train_on(trainer, batches, number, *arguments)
        marks[id(trainer)] = len(stand_in.WAITS)
        if trainer.engine.hardware.device.type == DEVICE.type and trainer.engine.clock.step:
            steps.append(stand_in.WAITS[begun:])

    monkeypatch.setattr(Trainer, "_train_on", counted)
    return steps


def weights_in(folder):
    tensors = safetensors.torch.load(last_weights(folder))
    return torch.cat([tensors[name].flatten().float() for name in sorted(tensors)])


def assert_resumes_as_the_cpu_trains(tmp_path, settings):
    expected = finish(open_run(tmp_path / "cpu", settings, ASSETS))
    open_run(tmp_path / "gpu", settings, ASSETS, "gpu").advance()
    record = finish(open_run(tmp_path / "gpu", settings, ASSETS, "gpu"))
    assert record.environments[0]["device"].startswith(DEVICE.type)
    torch.testing.assert_close(
        weights_in(tmp_path / "gpu"), weights_in(tmp_path / "cpu"), atol=1e-4, rtol=0
    )
    assert [row["val_pgd"] for row in record.history] == [r["val_pgd"] for r in expected.history]
    return record


def test_the_stand_in_refuses_mixed_devices_and_notes_waits():
    there = torch.ones(3, device=DEVICE)
    with pytest.raises(RuntimeError, match="on one device"):
        there + torch.ones(3)
    with pytest.raises(RuntimeError, match="CPU generator"):
        torch.rand(3, generator=torch.Generator(), device=DEVICE)
    with stand_in.host_waits() as waits:
        float(there[there > 0].sum() * 2)
        there.cpu()
    assert waits == ["mask", "_local_scalar_dense", "copy"]


@pytest.mark.parametrize("method", list(METHODS))
def test_every_method_trains_is_probed_and_resumes_without_a_wait(tmp_path, waits_in_steps, method):
    model = "small_vit" if method.startswith("blacksmith") else "small_cnn"
    optimizer = {"name": "sgd", "lr": 0.01}
    settings = tiny(**SMALL, method=method, model=model, optimizer=optimizer)
    assert_resumes_as_the_cpu_trains(tmp_path, settings | {"data.augment": True})
    assert waits_in_steps == [[]] * 5


@pytest.mark.parametrize(
    "changes", [{"guard": True, "average_decay": 0.5}, {"natural_epochs": 1, "grad_clip": 1}]
)
def test_so_do_the_guard_the_average_and_a_natural_start(tmp_path, waits_in_steps, changes):
    assert_resumes_as_the_cpu_trains(tmp_path, tiny(**SMALL, **changes))
    assert not any(waits_in_steps)


@pytest.mark.parametrize("method", ["fgsm_rs", "trades"])
def test_l2_does_not_wait(tmp_path, waits_in_steps, method):
    assert_resumes_as_the_cpu_trains(tmp_path, tiny(**SMALL, method=method, norm="l2", epsilon=0.5))
    assert waits_in_steps == [[]] * 5


@pytest.mark.parametrize("method", ["fgsm_rs", "free_at", "at_awp", "r_lap"])
def test_loss_scaling_does_not_wait(tmp_path, waits_in_steps, method):
    record = finish(
        open_run(tmp_path, tiny(**SMALL, method=method, precision="fp16"), ASSETS, "gpu")
    )
    assert math.isfinite(record.history[-1]["train_loss"])
    assert waits_in_steps == [[]] * 5


def test_a_rescue(tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "_has_collapsed", lambda _, record: len(record.history) == 2)
    record = assert_resumes_as_the_cpu_trains(tmp_path, tiny(**SMALL | {"on_collapse": "rescue"}))
    assert (len(record.rescues), record.history[-1]["rescuing"]) == (1, True)


def test_data_that_is_too_large_streams_from_the_host(tmp_path, monkeypatch, waits_in_steps):
    monkeypatch.setattr("blacksmith.trainable.data.batches.memory_of", lambda _: 1000)
    settings = tiny(**SMALL) | {"data.augment": True}
    assert open_run(tmp_path / "new", settings, ASSETS, "gpu")._batches.images is None
    assert_resumes_as_the_cpu_trains(tmp_path, settings)
    assert waits_in_steps == [[]] * 5


@pytest.mark.parametrize("name", ["mixed_fgsm", "buffered"])
def test_the_documented_method_and_one_with_buffers_of_its_own(tmp_path, name):
    documented = files_in("docs/own-code.md")["mixed.py"]
    (tmp_path / "own.py").write_text(BUFFERED if name == "buffered" else documented)
    settings = tiny(**SMALL, method={"name": name, "file": str(tmp_path / "own.py")})
    assert_resumes_as_the_cpu_trains(tmp_path, settings)


def test_every_attack_finds_what_it_finds_on_the_cpu_and_the_model_exports(tmp_path, monkeypatch):
    # Each operation takes a detour through Python, so the long runs are cut short.
    monkeypatch.setattr("blacksmith.trainable.attacks.cr.ITERATIONS", 30)
    monkeypatch.setattr("blacksmith.trainable.attacks.cr.ROUNDS", 1)
    monkeypatch.setattr("blacksmith.trainable.attacks.cascade._ROUNDS", [(Steps(3), 1.0)])
    monkeypatch.setattr("blacksmith.trainable.attacks.cascade._NEAR_MISS_STEPS", Steps(3))
    monkeypatch.setattr(
        "blacksmith.trainable.attacks.cascade._SQUARE_LEVELS", [[(10, 1.0)], [(60, 1.0)]]
    )
    blacksmith.train(tiny(epochs=6, epsilon=0.15, evaluate=[]), out=tmp_path / "run", device="gpu")
    exported = torch.jit.load(blacksmith.export(tmp_path / "run", tmp_path / "exported")[0])
    network = blacksmith.load_model(tmp_path / "run")
    test = ASSETS.source(ASSETS.parse(tiny()).data).test.take(slice(12))
    images = to_pixels(torch.from_numpy(test.images))
    torch.testing.assert_close(exported(images), network(images), atol=1e-4, rtol=0)

    attacks = ["fgsm", "pgd10x2", "cascade", {"name": "cr", "images": 4}]
    # At this radius APGD breaks every image, so the slow parts after it have none left.
    attacks.append({"name": "autoattack", "images": 2, "epsilon": 0.5})
    on_cpu = blacksmith.evaluate_model(network, images, test.labels, 0.1, attacks)
    found = blacksmith.evaluate_model(network.to(DEVICE), images, test.labels, 0.1, attacks)
    assert 0 < found.accuracy["cascade"] < found.accuracy["clean"]
    for name, flags in on_cpu.robust.items():
        assert found.robust[name].equal(flags), name


def test_pgd_keeps_to_a_few_sizes_and_waits_twice_a_step(tmp_path):
    settings = tiny(epochs=6, data={"test_size": 128}, epsilon=0.15)
    finish(run := open_run(tmp_path, settings, ASSETS))
    test = ASSETS.source(run.settings.data).test.take(slice(128))
    verdicts, sizes = {}, {}
    for device in (torch.device("cpu"), DEVICE):
        network = blacksmith.load_model(tmp_path).to(device)
        seen = sizes[device.type] = set()
        network.register_forward_pre_hook(lambda _, given, seen=seen: seen.add(len(given[0])))
        x, y = to_pixels(on_device(test.images, device)), on_device(test.labels, device)
        with under_attack(network, Hardware(device, "fp32")) as attacked:
            correct = attacked.classifies(x, y)
            with stand_in.host_waits() as waits:
                target = Target(attacked, x, y, run.settings.threat, HostDraws(generator(0)), 128)
                robust = pgd(target, correct, PgdSteps(10, 0.02))
        verdicts[device.type] = robust.cpu()
    assert verdicts[DEVICE.type].equal(verdicts["cpu"])
    assert sizes[DEVICE.type] <= {16, 32, 64, 96, 128}
    assert len(sizes["cpu"]) > 10
    # In each step, one to find the suspects that fp32 must judge, and one to drop the broken.
    assert len(waits) <= 2 * 10 + 5


def test_doctor_compares_it_with_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setattr("blacksmith.trainable.checkup.machine._speed", lambda *_: "not timed")
    few = {name: METHODS[name] for name in ("n_fgsm", "blacksmith")}
    monkeypatch.setattr("blacksmith.trainable.checkup.arithmetic.METHODS", few)
    done = command("doctor", "--out", tmp_path)
    assert done.code == 0, done.out
    assert "each of 2 steps as on the CPU" in done.out

    def wrong_on_the_device(method, loss, x, **options):
        return right(method, loss if x.is_cpu else -loss, x, **options)

    right = blacksmith.Method.gradient
    monkeypatch.setattr(blacksmith.Method, "gradient", wrong_on_the_device)
    for check in ("check_attack", "check_resume"):
        monkeypatch.setattr(
            f"blacksmith.trainable.checkup.arithmetic.{check}", lambda *_: "not run"
        )
    done = command("doctor", "--out", tmp_path)
    assert done.code == 1
    assert re.search("FAILED +methods +the step of n_fgsm.* is not the CPU's", done.out)
