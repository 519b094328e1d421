"""A sweep's folder: what was asked for, and which stored runs belong to it now."""

import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from blacksmith.common.errors import Damaged, InputError, StorageError
from blacksmith.common.storage.copies import either_exists, read_either, write_twice
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.launch import last_heartbeat
from blacksmith.common.storage.record import FORMAT, Record
from blacksmith.common.storage.requests import Requests
from blacksmith.common.storage.run_folder import SETTINGS_FILE, RunFolder, check_format
from blacksmith.common.storage.store import Store
from blacksmith.common.yaml_text import dump_yaml
from blacksmith.sweeps.storage.scores import RunStatus
from blacksmith.sweeps.storage.search_folder import SearchFolder, advised
from blacksmith.sweeps.sweep_file.schema import Sweep
from blacksmith.sweeps.sweep_file.stored_text import SWEEP_FILE, parse_stored, stored_text
from blacksmith.trainable.evaluation.results import Result, read_results
from blacksmith.trainable.user_code.bundle import CodeBundle, stored_bundle

RUN_ID = re.compile(r"[0-9a-f]{16}")
_READERS = 16  # threads; a bucket answers each request slowly, but many at once

Role = Literal["grid", "search", "confirm"]


class StoredCell(BaseModel):
    """A cell as the plan in sweep.yaml lists it."""

    name: str
    labels: dict[str, str] = {}
    runs: str = ""  # a grid cell's run ids, in the order of the seeds, between spaces
    search: str | None = None  # a searched cell's folder under search/
    base: str | None = None  # the id of that cell's own settings, by which its search is found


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
    """All that a run's folder holds, as far as it can be read."""

    entry: Entry
    folder: RunFolder
    description: Description | None = None  # None where it is lost
    record: Record = field(default_factory=Record)
    results: list[Result] = field(default_factory=list)
    damage: list[str] = field(default_factory=list)  # what is wrong with its files
    is_cancelled: bool = False  # before it was final; its outcome is then `pruned`

    @classmethod
    def read(cls, entry: Entry, folder: RunFolder) -> "StoredRun":
        try:
            description = folder.read_description()
            if description.content is None:
                cause = description.damage or f"{folder.store} is missing"
                return cls(entry, folder, damage=[cause])
            record, damage = folder.inspect()
            results, results_damage = (
                read_results(folder, record) if record.is_final else ([], None)
            )
        except StorageError as error:
            return cls(entry, folder, damage=[str(error)])
        damage += filter(None, [description.damage, results_damage])
        return cls(entry, folder, description.content, record, results, damage)

    @property
    def settings(self) -> dict[str, Any]:
        assert self.description is not None
        return self.description.settings

    @property
    def status(self) -> RunStatus:
        return RunStatus.of(self.record, self.results)._replace(is_cancelled=self.is_cancelled)


class SweepFolder:
    """Runs that an earlier version of the sweep file asked for stay stored, but are not listed."""

    is_sweep = True

    def __init__(self, store: Store) -> None:
        self.store = store
        self._damage: dict[str, str] = {}  # to the sweep's own files, by their names

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "SweepFolder":
        """Open a sweep's folder, or a single run's, which reads as a sweep of that run."""
        store = Store.at(location)
        if either_exists(store, SWEEP_FILE):
            return cls(store)
        if either_exists(store, SETTINGS_FILE):
            return SingleRun(store)
        raise InputError(f"{store} is not the folder of a sweep or a run: it has no {SWEEP_FILE}")

    @classmethod
    def write(
        cls,
        store: Store,
        sweep: Sweep,
        cells: Iterable[StoredCell],
        code: Mapping[str, str],
        earlier: "SweepFolder | None",
    ) -> "SweepFolder":
        """Store a sweep. `code` says where the folder keeps each of the user's files."""
        folder = cls(store)
        folder._content = {
            "format": FORMAT,
            "id": earlier.id if earlier else secrets.token_hex(8),
            **sweep.model_dump(mode="json", exclude_defaults=True),
            "seeds": sweep.seeds,
            "evaluate": sweep.evaluate,
            **({"code": dict(code)} if code else {}),
            "plan": [cell.model_dump(exclude_defaults=True) for cell in cells],
        }
        write_twice(store, SWEEP_FILE, stored_text(folder._content))
        return folder

    def check_readable(self) -> None:
        """Raise Damaged if the sweep cannot be read, and InputError if it is of a later format."""
        _ = self._content

    @property
    def id(self) -> str:
        """The sweep's id, which stays the same when the folder moves."""
        return str(self._content["id"])

    @cached_property
    def sweep(self) -> Sweep:
        return _sweep_in(self._content)

    @cached_property
    def cells(self) -> list[StoredCell]:
        return [StoredCell.model_validate(cell) for cell in self._content["plan"]]

    def text(self) -> str:
        """Return the text of a sweep file that repeats this sweep."""
        return dump_yaml({k: v for k, v in self._content.items() if k in Sweep.model_fields})

    def code_that_is_gone(self) -> dict[str, CodeBundle]:
        """Return the stored copies of the user's files that are no longer at their paths."""
        copies = {}
        for path, stored_path in self._content.get("code", {}).items():
            if not Path(path).exists():
                copies[path] = stored_bundle(Path(self.store.path), stored_path, path)
        return {path: copy for path, copy in copies.items() if copy}

    def run_folder(self, run_id: str) -> RunFolder:
        return RunFolder.of_sweep(self.store, run_id)

    def run_ids(self) -> list[str]:
        """Return the ids of all stored runs, also of those that the sweep no longer lists."""
        return list(filter(RUN_ID.fullmatch, (self.store / "runs").names()))

    def search_folder(self, cell: StoredCell) -> SearchFolder:
        assert cell.search is not None
        return SearchFolder(self.store / "search" / cell.search)

    def entries(self) -> list[Entry]:
        """List each run once. A run that two candidates share is listed under the first."""
        by_id: dict[str, Entry] = {}
        for cell in self.cells:
            for entry in self.entries_of(cell):
                by_id.setdefault(entry.run_id, entry)
        return list(by_id.values())

    def runs(self) -> list[StoredRun]:
        """Read every run of the sweep. A damaged one says so, and does not spoil the others."""

        requests = Requests(self.store)

        def read(entry: Entry) -> StoredRun:
            run = StoredRun.read(entry, self.run_folder(entry.run_id))
            if run.record.is_final or not requests.is_cancelled(entry.run_id):
                return run
            stopped = run.record.model_copy(update={"outcome": "pruned", "error": None})
            return replace(run, record=stopped, is_cancelled=True)

        with ThreadPoolExecutor(1 if self.store.is_local else _READERS) as pool:
            runs = list(pool.map(read, self.entries()))
        return _with_lost_settings_filled(list(_begun_or_due(runs)))

    def damage(self, runs: Iterable[StoredRun]) -> list[str]:
        """Return a sentence for each damaged file of the sweep, and for each damaged run."""
        self.check_readable()
        found = list(self._damage.values())
        for cell in self.cells:
            if cell.search:
                found += self.search_folder(cell).damage()
        for run in runs:
            if run.damage:
                found.append(f"{run.entry.name} ({run.entry.run_id}): {run.damage[0]}")
        return found

    @cached_property
    def _content(self) -> dict[str, Any]:
        reading = read_either(self.store, SWEEP_FILE, self._parse)
        if reading.content is None:
            if last_heartbeat(self.store) is None:
                raise Damaged(f"{self.store}/{SWEEP_FILE} is damaged, or no launch wrote it")
            raise Damaged(f"{reading.damage}. `blacksmith run` on your sweep file writes it again")
        if reading.damage:
            self._damage[SWEEP_FILE] = reading.damage
        return reading.content

    def _parse(self, text: bytes) -> dict[str, Any]:
        where = f"{self.store}/{SWEEP_FILE}"
        content = parse_stored(text, SWEEP_FILE)
        check_format(content["format"], where)
        seeds = _sweep_in(content).seeds
        cells = [StoredCell.model_validate(cell) for cell in content["plan"]]
        if "id" not in content or not cells:
            raise ValueError("it is cut short")
        if not all(cell.search or len(cell.runs.split()) == len(seeds) for cell in cells):
            raise ValueError("its plan does not fit its seeds")
        return content

    def entries_of(self, cell: StoredCell) -> Iterator[Entry]:
        """Yield a cell's runs. A searched cell's folder has them, even if the plan lacks it."""
        if cell.search is None:
            for seed, run_id in zip(self.sweep.seeds, cell.runs.split(), strict=True):
                yield Entry(run_id, cell, seed)
            return
        search = self.search_folder(cell)
        attempts = search.attempts()
        for attempt in attempts:
            for run_id, seed, number, tuning in attempt.listed():
                if attempt is advised(attempts):
                    yield Entry(run_id, cell, seed, "confirm", number, tuning)
                else:  # it has only helped to choose, as any run of the search
                    yield Entry(run_id, cell, seed, "search", number)
        for candidate in search.candidates():
            for seed, run_id in candidate.runs.items():
                yield Entry(run_id, cell, seed, "search", candidate.number)


class SingleRun(SweepFolder):
    """The folder of `blacksmith train`, read as a sweep of that one run."""

    is_sweep = False

    def run_folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.store)

    def entries(self) -> list[Entry]:
        return list(self.entries_of(self.cells[0]))

    @cached_property
    def _content(self) -> dict[str, Any]:
        description = RunFolder(self.store).description()
        base = dict(description.settings)
        seed = base.pop("seed")
        name = base["model" if description.is_from_elsewhere else "method"]["name"]
        plan = [{"name": name, "runs": description.run_id}]
        return {"id": description.run_id, "name": name, "base": base, "seeds": [seed], "plan": plan}


def _sweep_in(content: Mapping[str, Any]) -> Sweep:
    keys = {key: value for key, value in content.items() if key in Sweep.model_fields}
    return Sweep.model_validate(keys)


def _begun_or_due(runs: list[StoredRun]) -> Iterator[StoredRun]:
    """Leave out the seeds that release 0.2 listed for a candidate, but had no cause to begin."""
    held_up = set()
    for run in runs:
        candidate = (run.entry.cell.name, run.entry.candidate)
        if run.description or run.entry.role != "search" or candidate not in held_up:
            yield run
        if run.entry.role == "search" and run.record.outcome != "finished":
            held_up.add(candidate)


def _with_lost_settings_filled(runs: list[StoredRun]) -> list[StoredRun]:
    """Give a run that lost its settings those of its other seeds, so that their row misses it."""

    def group(entry: Entry) -> tuple[Any, ...]:
        return entry.cell.name, entry.role, entry.candidate, entry.tuning

    known = {group(run.entry): run.description for run in runs if run.description}
    filled = []
    for run in runs:
        other = known.get(group(run.entry))
        if other and not run.description:
            settings = other.settings | {"seed": run.entry.seed}
            run = replace(run, description=other.model_copy(update={"settings": settings}))
        filled.append(run)
    return filled
