"""RS-FGSM that notes each epoch that it begins, and meets whatever fault a folder asks for."""

import os
import resource
import signal
import time
from pathlib import Path
from unittest import mock

import torch

from blacksmith import register_method
from blacksmith.common.errors import StorageError
from blacksmith.trainable.methods.fgsm import RsFgsm
from blacksmith.trainable.runtime.graphs import why_switched_off


def fail_next_write():
    def fail(*_):
        patch.stop()
        raise StorageError("cannot write a file: Connection timed out")

    patch = mock.patch("blacksmith.common.storage.store.Store.write", fail)
    patch.start()


def spoil_the_gpu():
    torch.is_spoilt = True
    found = {"available_gpu": lambda: "a GPU", "fault_of": lambda _: "an earlier fault"}
    mock.patch.multiple("blacksmith.trainable.runtime.gpu", **found).start()
    raise RuntimeError("CUDA error: device-side assert triggered")


@register_method("faulty")
class Faulty(RsFgsm):
    class Settings(RsFgsm.Settings):
        control: str

    def start_epoch(self, epoch):
        control, seed = Path(self.settings.control), self.engine.settings.seed
        with (control / "begun").open("a") as log:
            print(seed, epoch, os.getpid(), file=log)
        while (control / f"hold-{epoch}").exists():
            time.sleep(0.05)
        if (control / "slow").exists():
            time.sleep(0.3)
        if hasattr(torch, "is_spoilt"):
            raise RuntimeError("CUDA error: an earlier fault")
        fault = control / f"fault-{seed}-{epoch}"
        match fault.read_text() if fault.exists() else None:
            case "raise":
                raise ZeroDivisionError("a bug in the method")
            case "allocate":
                torch.empty(2**50)
            case "die once":
                fault.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "be pre-empted":
                os.kill(os.getpid(), signal.SIGTERM)
            case "fill the disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
            case "spoil the GPU":
                spoil_the_gpu()
            case "spoil the GPU in a capture" if not why_switched_off():
                spoil_the_gpu()
            case "die in a capture" if not why_switched_off():
                os.kill(os.getpid(), signal.SIGKILL)
            case "lose the storage once":
                fault.unlink()
                fail_next_write()
            case "lose the storage":
                fail_next_write()
            case "hang once":
                fault.unlink()
                time.sleep(3600)
            case "forget":  # stands for training that does not repeat bit for bit
                with torch.no_grad():
                    self.engine.network.body.head.weight.neg_()
