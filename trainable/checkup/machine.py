"""The checks of one machine: its versions and device, then its arithmetic, then its speed."""

import os
import platform
import shutil
import socket
import subprocess
from collections.abc import Iterator
from functools import partial

import torch

from blacksmith.common.storage.store import Store
from blacksmith.common.words import first_line
from blacksmith.trainable.checkup import arithmetic
from blacksmith.trainable.checkup.findings import CheckFailed, Finding, finding
from blacksmith.trainable.checkup.pace import MadeUpBatches, trainer_on, training_seconds
from blacksmith.trainable.run.assets import Assets
from blacksmith.trainable.runtime.gpu import memory_of
from blacksmith.trainable.runtime.hardware import Hardware, installed_version

_PACKAGES = ("blacksmith-sweeps", "torch", "timm", "ray", "mlflow", "optuna")
_DRIVER_SECONDS = 20
_OTHER_BUILD = (
    "Train nothing here yet. Install another release of torch, or try another machine, and "
    "check again"
)
_STORAGE_ADVICE = (
    "Give --out a folder that every node mounts, or a bucket that they have credentials for"
)


def check_machine(device: str) -> Iterator[Finding]:
    """Yield each finding as it is made. Without a working device, later checks are left out."""
    if device == "auto" and _should_have_gpu():
        device = "gpu"
    yield finding("versions", _versions, "Install blacksmith-sweeps again")
    of_device = finding("device", partial(_device, device), "")
    yield of_device
    if not of_device.has_passed:
        return
    hardware = Hardware.pick(device=device)
    assets = Assets()
    yield finding("methods", partial(arithmetic.check_methods, hardware, assets), _OTHER_BUILD)
    yield finding("attack", partial(arithmetic.check_attack, hardware, assets), _OTHER_BUILD)
    yield finding("resume", partial(arithmetic.check_resume, hardware, assets), _OTHER_BUILD)
    advice = "See whether other programs fill the device's memory"
    yield finding("speed", partial(_speed, hardware, assets), advice)


def _should_have_gpu() -> bool:
    """Return whether Slurm or Ray has granted a GPU, or else whether the driver lists one."""
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if granted is None:
        return _nvidia_driver() is not None
    return granted not in ("", "NoDevFiles") and not granted.startswith("-")


def _nvidia_driver() -> str | None:
    """Return the driver's version or its fault, or None where it is not installed."""
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=_DRIVER_SECONDS)
    except subprocess.TimeoutExpired:
        return "does not answer"
    return first_line(done.stdout + done.stderr)


def _versions() -> str:
    parts = [f"Python {platform.python_version()}"]
    parts += [f"{name} {installed_version(name) or 'not installed'}" for name in _PACKAGES]
    parts.append(f"torch's CUDA {torch.version.cuda or 'none'}")
    parts.append(f"NVIDIA driver {_nvidia_driver() or 'none'}")
    return ", ".join(parts)


def _device(device: str) -> str:
    hardware = Hardware.pick(device=device)
    text = hardware.describe()["device"]
    if (memory := memory_of(hardware.device)) is not None:
        text += f" with {memory / 2**30:.0f} GiB"
    text += f". `precision: auto` is {hardware.precision}"
    if hardware.device.type == "cuda" and hardware.precision == "fp32":
        text += ", since this GPU has no bf16. `precision: fp16` may be much faster"
    return text


def _speed(hardware: Hardware, assets: Assets) -> str:
    batch_size = 16 if hardware.device.type == "cpu" else 128
    recipe = {"data": "cifar10", "model": "resnet18_cifar", "method": "n_fgsm", "epsilon": "8/255"}
    settings = assets.parse(recipe | {"batch_size": batch_size})
    shape = assets.shape(settings.data)
    batches = MadeUpBatches(settings, shape, assets.sizes(settings.data)[0], hardware.device)
    seconds = training_seconds(trainer_on(batches, settings, shape, hardware), batches)
    return (
        f"{1 / seconds:,.0f} images a second: ResNet-18 with N-FGSM at 32×32, batch {batch_size}, "
        f"{hardware.precision}, {torch.get_num_threads()} threads"
    )


def check_node(device: str, store: Store | None, mark: str) -> list[Finding]:
    """Check a cluster's node. `mark` is a file that the driver has put into the store."""
    findings = list(check_machine(device))
    if store is not None:
        findings.append(finding("storage", partial(_check_shared, store, mark), _STORAGE_ADVICE))
    return findings


def _check_shared(store: Store, mark: str) -> str:
    if not store.exists(mark):
        raise CheckFailed(f"{socket.gethostname()} does not see the driver's file in {store}")
    store.write(mark, store.read(mark))
    return f"sees the driver's file in {store}, and can write there"
