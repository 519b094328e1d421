"""The checks of one machine: its versions and device, then its arithmetic, then its speed."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial

import torch

from trainable.checkup import arithmetic
from trainable.checkup.findings import Finding, finding
from trainable.checkup.pace import MadeUpBatches, trainer_on, training_seconds
from trainable.run.assets import Assets
from trainable.runtime.gpu import memory_of
from trainable.runtime.hardware import Hardware, installed_version

_PACKAGES = ("blacksmith-sweeps", "torch", "timm", "ray", "mlflow", "optuna")
_DRIVER_SECONDS = 20
_OTHER_BUILD = (
    "Train nothing here yet. Install another release of torch, or try another machine, and "
    "check again"
)


def check_machine(device: str) -> Iterator[Finding]:
    """Each finding as it is made. Without a device that works, the later checks are left out."""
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
    """Whether one was granted, as Slurm and Ray do it, or else whether the driver lists one."""
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    if granted is None:
        return _nvidia_driver() is not None
    return granted not in ("", "NoDevFiles") and not granted.startswith("-")


def _nvidia_driver() -> str | None:
    """Its version, or what is wrong with it. None where it is not installed."""
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, text=True, timeout=_DRIVER_SECONDS)
    except subprocess.TimeoutExpired:
        return "does not answer"
    return (done.stdout + done.stderr).strip().partition("\n")[0]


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
