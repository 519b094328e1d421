"""Where torch, Arrow and torchvision behave otherwise than one would assume.

No test here has a GPU or a cloud. Those that concern one use a mock, as their names say.
"""

import socket
import urllib.request
from types import SimpleNamespace
from unittest import mock

import pyarrow as pa
import pytest
import torch

from tests.support import finish, open_run, tiny
from trainable.attacks.pass_sizes import PassSizes
from trainable.collapse.probe import Probe
from trainable.data import published
from trainable.errors import InputError, StorageError
from trainable.run import trainer
from trainable.run.assets import Assets
from trainable.run.run import Run
from trainable.runtime import hardware
from trainable.storage import store
from trainable.storage.run_folder import RunFolder
from trainable.training import engine, loss_scale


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
    monkeypatch.setattr(Probe, "_batches", allocating(5, Probe._batches))
    monkeypatch.setattr("trainable.run.run.Alarm.see", lambda alarm, _: alarm._probe_confirms())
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
    assert "method.fp16" in RunFolder(store.Store.at(tmp_path)).description()["contents"]


def test_a_sweep_resolves_its_precision_once_on_mock_hardware(tmp_path, monkeypatch):
    assets = Assets()
    precisions = []
    for seed, has_bf16 in enumerate([False, True]):
        monkeypatch.setattr(hardware, "has_bf16", lambda _, answer=has_bf16: answer)
        spec = assets.identify(assets.parse(tiny(precision="auto", epochs=1, seed=seed)))
        spec.describe_in(folder := RunFolder.of_sweep(store.Store.at(tmp_path), spec.id))
        precisions.append(finish(Run(spec.settings, folder, assets, "cpu")).precision)
    assert precisions == ["fp32", "fp32"]


def test_google_s_buckets_get_a_limit_on_their_retries_without_any_request():
    filesystem = store.Store.at("gs://anonymous@bucket/sweep").filesystem
    assert filesystem.__reduce__()[1][0]["retry_time_limit"].total_seconds() == 15


def test_a_mock_bucket_s_refusal_is_explained():
    refusing = SimpleNamespace(get_file_info=mock.Mock(side_effect=pa.ArrowInvalid("HTTP 400")))
    with pytest.raises(StorageError, match="cannot list gs://bucket/: HTTP 400"):
        store.Store(refusing, "bucket", "gs://").names()


def test_a_stalled_download_fails_and_frees_the_cache(monkeypatch):
    monkeypatch.setattr(published, "_STALL_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with pytest.raises(InputError, match="timed out"), published.downloading("stalled"):
            direct.open(address)
    assert socket.getdefaulttimeout() is None
