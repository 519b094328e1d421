"""A sweep's folder: what was asked for, and which stored runs belong to it now."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from sweeps.search.stored import SearchFolder
from sweeps.spec.schema import Sweep
from sweeps.spec.yaml_text import dump_yaml, load_yaml
from trainable.errors import InputError
from trainable.evaluation.results import Result, stored_results
from trainable.settings.blocks import explained
from trainable.storage.record import FORMAT, Record
from trainable.storage.run_folder import SETTINGS_FILE, RunFolder, check_format
from trainable.storage.store import Store

SWEEP_FILE = "sweep.yaml"
# Columns of runs.parquet that no axis may replace.
RESERVED_COLUMNS = frozenset(
    "run_id name cell epsilon epochs seed role candidate candidate_state candidate_score tuning "
    "outcome epochs_done collapse_epoch rescues train_seconds peak_memory_gb device val_clean "
    "val_pgd clean worst_case masking error".split()
)
_READERS = 16  # threads; a bucket answers each request slowly, but many at once

Role = Literal["grid", "search", "confirm"]


class StoredCell(BaseModel):
    name: str
    labels: dict[str, str] = {}
    runs: str = ""  # a grid cell's run ids, in the order of the seeds, between spaces
    search: str | None = None  # a searched cell's folder under search/


@dataclass(frozen=True)
class Entry:
    """A run's place in the sweep."""

    run_id: str
    cell: StoredCell
    seed: int
    role: Role = "grid"
    candidate: int | None = None
    tuning: str | None = None  # of a confirmation run: "tuned", "default" or "tuned = default"

    @property
    def name(self) -> str:
        part = self.tuning or ("" if self.candidate is None else f"#{self.candidate}")
        return " ".join(filter(None, [self.cell.name, part, f"seed={self.seed}"]))


@dataclass(frozen=True)
class StoredRun:
    entry: Entry
    folder: RunFolder
    description: dict[str, Any]
    record: Record
    results: list[Result] = field(default_factory=list)

    @classmethod
    def read(cls, entry: Entry, folder: RunFolder) -> "StoredRun":
        record = folder.record()
        results = stored_results(folder) if record.is_final else []
        return cls(entry, folder, folder.description(), record, results)

    @property
    def settings(self) -> dict[str, Any]:
        return self.description["settings"]


class SweepFolder:
    """Runs that an earlier version of the sweep file asked for stay stored, but are not listed."""

    is_sweep = True

    def __init__(self, store: Store) -> None:
        self.store = store

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "SweepFolder":
        """A sweep's folder, or a single run's, which reads as a sweep of that run."""
        store = Store.at(location)
        if store.exists(SWEEP_FILE):
            return cls(store)
        if store.exists(SETTINGS_FILE):
            return SingleRun(store)
        raise InputError(f"{store} is not the folder of a sweep or a run: it has no {SWEEP_FILE}")

    @classmethod
    def write(cls, store: Store, sweep: Sweep, cells: Iterable[StoredCell]) -> "SweepFolder":
        folder = cls(store)
        folder._content = {
            "format": FORMAT,
            "id": cls(store).id if store.exists(SWEEP_FILE) else secrets.token_hex(8),
            **sweep.model_dump(mode="json", exclude_defaults=True),
            "seeds": sweep.seeds,
            "evaluate": sweep.evaluate,
            "plan": [cell.model_dump(exclude_defaults=True) for cell in cells],
        }
        store.write(SWEEP_FILE, dump_yaml(folder._content).encode())
        return folder

    @property
    def id(self) -> str:
        """Stays the same when the folder moves."""
        return str(self._content["id"])

    @cached_property
    def sweep(self) -> Sweep:
        with explained(SWEEP_FILE):
            return Sweep.model_validate(
                {key: value for key, value in self._content.items() if key in Sweep.model_fields}
            )

    @cached_property
    def cells(self) -> list[StoredCell]:
        return [StoredCell.model_validate(cell) for cell in self._content["plan"]]

    def text(self) -> str:
        """A sweep file that repeats this sweep."""
        return dump_yaml({k: v for k, v in self._content.items() if k in Sweep.model_fields})

    def run_folder(self, run_id: str) -> RunFolder:
        return RunFolder.of_sweep(self.store, run_id)

    def search_folder(self, cell: StoredCell) -> SearchFolder:
        assert cell.search is not None and self.sweep.search is not None  # noqa: PT018
        return SearchFolder(self.store / "search" / cell.search, self.sweep.search.candidates)

    def entries(self) -> list[Entry]:
        """One for each run. A run that two candidates share is listed under the first."""
        stored, by_id = set((self.store / "runs").names()), dict[str, Entry]()
        for cell in self.cells:
            for entry in self._entries_of(cell):
                # A candidate's later seeds are listed once they have begun.
                if entry.role != "search" or entry.run_id in stored:
                    by_id.setdefault(entry.run_id, entry)
        return list(by_id.values())

    def runs(self, entries: Sequence[Entry] | None = None) -> list[StoredRun]:
        def read(entry: Entry) -> StoredRun | None:
            folder = self.run_folder(entry.run_id)
            if entry.role == "search" and not folder.store.exists(SETTINGS_FILE):
                return None  # the driver was killed as it made the folder
            return StoredRun.read(entry, folder)

        with ThreadPoolExecutor(1 if self.store.is_local else _READERS) as pool:
            runs = pool.map(read, self.entries() if entries is None else entries)
            return [run for run in runs if run is not None]

    @cached_property
    def _content(self) -> dict[str, Any]:
        where = f"{self.store}/{SWEEP_FILE}"
        content = load_yaml(self.store.read(SWEEP_FILE), where)
        if not (isinstance(content, dict) and "format" in content):
            raise InputError(
                f"{where} was not written by a launch, and a sweep's folder keeps its own file of "
                "that name. Give `blacksmith run` another folder with --out"
            )
        check_format(content["format"], where)
        return content

    def _entries_of(self, cell: StoredCell) -> Iterator[Entry]:
        if cell.search is None:
            for seed, run_id in zip(self.sweep.seeds, cell.runs.split(), strict=True):
                yield Entry(run_id, cell, seed)
            return
        search = self.search_folder(cell)
        if confirmation := search.confirmation():
            yield from (
                Entry(run_id, cell, seed, "confirm", candidate, tuning)
                for run_id, seed, candidate, tuning in confirmation.listed()
            )
        for candidate in search.candidates():
            for seed, run_id in candidate.runs.items():
                yield Entry(run_id, cell, seed, "search", candidate.number)


class SingleRun(SweepFolder):
    is_sweep = False

    def run_folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.store)

    def entries(self) -> list[Entry]:
        return list(self._entries_of(self.cells[0]))

    @cached_property
    def _content(self) -> dict[str, Any]:
        description = RunFolder(self.store).description()
        base, run_id = dict(description["settings"]), description["run_id"]
        seed, name = base.pop("seed"), base["method"]["name"]
        plan = [{"name": name, "runs": run_id}]
        return {"id": run_id, "name": name, "base": base, "seeds": [seed], "plan": plan}
