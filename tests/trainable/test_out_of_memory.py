"""The memory that a run reports, and attacks on a model that runs out of it."""

import contextlib
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import blacksmith
from blacksmith.common.storage.run_folder import RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.attacks.pass_sizes import PassSizes
from blacksmith.trainable.collapse.probe import Probe
from blacksmith.trainable.evaluation.results import stored_results
from blacksmith.trainable.models.network import Network
from blacksmith.trainable.run import trainer
from blacksmith.trainable.runtime import hardware
from blacksmith.trainable.training import engine
from tests.support import finish, open_run, tiny


@contextlib.contextmanager
def memory_for(most_images):
    normalized = Network._normalized

    def limited(network, pixels):
        if len(pixels) > most_images:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return normalized(network, pixels)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Network, "_normalized", limited)
        yield


@given(
    st.lists(st.integers(1, 70), min_size=1), st.integers(1, 70), st.sampled_from(["cpu", "cuda"])
)
def test_any_passes_give_each_image_its_own_result(counts, most, device):
    def doubled(numbers):
        if len(numbers) > most:
            raise torch.OutOfMemoryError
        return (2 * numbers,)

    sizes = PassSizes(torch.device(device))
    for count in counts:
        assert sizes.run(doubled, torch.arange(count))[0].equal(2 * torch.arange(count))
    assert (sizes.limit is None) == (max(counts) <= most)


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), RuntimeError("another fault")])
def test_an_error_that_no_smaller_pass_mends_is_raised(error):
    def failing(_):
        raise error

    with pytest.raises(RuntimeError, match=str(error)):
        PassSizes(torch.device("cpu")).run(failing, torch.arange(8))


def test_the_probe_halves_its_batch_and_sees_the_same(tmp_path):
    settings = tiny(model="small_vit", batch_size=8, epochs=1, probe={"gamma_images": 12})
    (expected,) = finish(open_run(tmp_path / "roomy", settings)).history
    with memory_for(8):
        (row,) = finish(open_run(tmp_path / "tight", settings)).history
    for column in ("val_clean", "val_fgsm", "val_pgd", "gamma_star"):
        assert row[column] == pytest.approx(expected[column], rel=0.01)


def test_tests_halve_their_batch_with_the_same_starts_and_record_it(tmp_path):
    attacks = ["pgd1x3", "cascade", {"name": "cr", "images": 12}]
    attacks.append({"name": "autoattack", "images": 12, "epsilon": 0.5})
    results = {}
    for most in (1000, 5):
        blacksmith.train(tiny(epochs=6, evaluate=[]), out=tmp_path / str(most))
        with memory_for(most):
            blacksmith.evaluate(tmp_path / str(most), attacks)
        results[most] = stored_results(RunFolder(Store.at(tmp_path / str(most))))
    assert len(results[5]) == 5  # the first is the clean test, from before
    for roomy, tight in zip(results[1000][1:], results[5][1:], strict=True):
        assert tight.flags == roomy.flags
        assert 2 < tight.details["reduced_batch"] <= 5
        assert "reduced_batch" not in roomy.details


def test_a_mock_gpu_s_peak_memory_is_that_of_training_alone(tmp_path, monkeypatch):
    peak = {"bytes": 0}

    def allocating(gib, function):
        def call(*arguments):
            peak["bytes"] = max(peak["bytes"], gib * 2**30)
            return function(*arguments)

        return call

    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda _: peak.update(bytes=0))
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: peak["bytes"])
    monkeypatch.setattr(engine, "PeakMemory", lambda _: hardware.PeakMemory(torch.device("cuda")))
    monkeypatch.setattr(trainer.Trainer, "_train_on", allocating(1, trainer.Trainer._train_on))
    monkeypatch.setattr(Probe, "_target", allocating(5, Probe._target))
    monkeypatch.setattr(
        "blacksmith.trainable.run.run.Alarm.see", lambda alarm, _: alarm._probe_confirms()
    )
    history = finish(open_run(tmp_path, tiny())).history
    assert all(row["alarms"] for row in history)
    assert [row["peak_memory_gb"] for row in history] == [1, 1, 1]


@pytest.mark.parametrize(
    "message",
    [
        "The following operation failed in the TorchScript interpreter.\nCUDA out of memory.",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    ],
)
def test_a_mock_gpu_s_pass_is_halved_after_its_cache_is_freed(monkeypatch, message):
    monkeypatch.setattr(torch.cuda, "empty_cache", freed := mock.Mock())

    def doubled(numbers):
        if len(numbers) > 4 or not freed.called:
            raise RuntimeError(message)
        return (2 * numbers,)

    assert (
        PassSizes(torch.device("cuda")).run(doubled, torch.arange(8))[0].equal(2 * torch.arange(8))
    )
