"""RS-FGSM that notes each epoch that it begins, and meets whatever fault a folder asks for."""

import os
import resource
import signal
import time
from pathlib import Path

import torch

from trainable import register_method
from trainable.methods.fgsm import RsFgsm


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
            case "fill the disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
            case "hang once":
                fault.unlink()
                time.sleep(3600)
            case "forget":  # stands for training that does not repeat bit for bit
                with torch.no_grad():
                    self.engine.network.body.head.weight.neg_()
