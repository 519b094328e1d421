"""Writes a run's model so that PyTorch alone can load and attack it."""

import os
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from blacksmith.common.errors import InputError
from blacksmith.common.storage.record import Record, Weights
from blacksmith.common.storage.run_folder import SETTINGS_FILE, RunFolder
from blacksmith.common.storage.store import Store
from blacksmith.trainable.models.saved import load_network
from blacksmith.trainable.run.parent import EXPORTED_PROGRAM, EXPORTED_WEIGHTS
from blacksmith.trainable.runtime.exact import exact_fp32


def export(
    run_folder: str | os.PathLike[str], out: str | os.PathLike[str], *, weights: str = "selected"
) -> list[Path]:
    """Write a run's model into the folder `out`, and return the files.

    `torch.jit.load` opens model.pt. It takes N×C×H×W pixels in [0,1], and returns logits.
    """
    return export_from(RunFolder(Store.at(run_folder)), out, weights)


def export_from(folder: RunFolder, out: str | os.PathLike[str], weights: str) -> list[Path]:
    """Do what `export` does, for a folder that is open."""
    target = Path(out).expanduser()
    description = folder.description()
    record = folder.record()
    if record.elsewhere is not None:
        raise InputError(f"{folder.store} was not trained here: it is {record.elsewhere.origin}")
    chosen = record.weights_named(weights)
    if chosen is None or record.shape is None:
        raise InputError(f"{folder.store} has no weights yet: the run is {record.outcome}")
    files = [target / name for name in (EXPORTED_PROGRAM, EXPORTED_WEIGHTS, SETTINGS_FILE)]
    for file in files:
        if file.exists():
            raise InputError(f"{file} exists. Export into a new or empty folder")

    traced = traced_network(folder, record, chosen)
    facts: dict[str, object] = {
        "outcome": record.outcome,
        "input_shape": [record.shape.channels, record.shape.side, record.shape.side],
        "class_names": record.shape.class_names,
        "weights": chosen.model_dump(exclude={"file"}),
    }
    contents = {
        EXPORTED_PROGRAM: traced.save_to_buffer(),
        EXPORTED_WEIGHTS: folder.load(chosen.file),
        SETTINGS_FILE: description.model_copy(update=facts).as_json(),
    }
    _write_all_or_none(Store.at(target), contents)
    return files


def traced_network(folder: RunFolder, record: Record, weights: Weights) -> Any:
    """Return a run's network as TorchScript, which works for any batch size and device."""
    assert record.shape is not None
    network = load_network(folder, record, weights)
    shape = [record.shape.channels, record.shape.side, record.shape.side]
    try:
        traced = _traced(network, shape)
    except (RuntimeError, AssertionError):
        raise InputError(
            f"{folder.store}: this model cannot be traced for every batch size, so it cannot be "
            "exported. `load_model` gives it in Python. In your own, write x.size(0) for len(x)"
        ) from None
    if _names_a_device(traced):
        raise InputError(
            f"{folder.store}: a trace of this model would work on the CPU alone, so it cannot be "
            "exported. `load_model` gives it in Python. In your own, keep tensors as buffers"
        )
    return traced


def _write_all_or_none(store: Store, contents: dict[str, bytes]) -> None:
    with ExitStack() as undo:
        for name, content in contents.items():
            store.write(name, content)
            undo.callback(store.delete, name)
        undo.pop_all()


def _names_a_device(traced: Any) -> bool:
    # A tensor that `forward` makes is traced with its device as a constant.
    graph = traced.inlined_graph  # its nodes live only as long as it does
    constants = graph.findAllNodes("prim::Constant")
    return any(str(node.output().type()) == "Device" and node.hasUses() for node in constants)


def _traced(network: torch.nn.Module, shape: list[int]) -> Any:
    """Trace a network, since torch.export's modules refuse the .eval() that attacks call."""
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), exact_fp32():
        traced = torch.jit.trace(network, torch.full([2, *shape], 0.5), check_trace=False)
        for count in (1, 3):
            batch = torch.linspace(0, 1, count * torch.Size(shape).numel()).view(count, *shape)
            torch.testing.assert_close(traced(batch), network(batch), atol=1e-4, rtol=1e-5)
        return traced
