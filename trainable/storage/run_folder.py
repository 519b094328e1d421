"""One run's folder. An epoch is committed by writing its manifest last, under a new name."""

import json
import secrets
import zlib
from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from trainable.errors import InputError, StorageError
from trainable.storage.launch import Launch
from trainable.storage.record import FORMAT, Outcome, Record, StoredFile
from trainable.storage.store import PARTIAL_SUFFIX, Store

SETTINGS_FILE = "settings.json"
_MANIFEST_PREFIX = "manifest-"


def check_format(found: Any, where: object) -> None:
    if not isinstance(found, int) or found > FORMAT:
        raise InputError(
            f"{where} has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade blacksmith-sweeps."
        )


class RunFolder:
    def __init__(self, store: Store, launch: Launch | None = None) -> None:
        self.store = store
        self._launch = launch
        self._writer = launch.id if launch else secrets.token_hex(3)

    @classmethod
    def of_sweep(cls, sweep: Store, run_id: str, launch: Launch | None = None) -> "RunFolder":
        return cls(sweep / "runs" / run_id, launch)

    def describe(self, run_id: str, settings: dict[str, Any], contents: dict[str, str]) -> None:
        """Store what the run is. Paths in the settings may change between launches."""
        description = {"format": FORMAT, "run_id": run_id, "settings": settings}
        content = json.dumps(description | {"contents": contents}, indent=1).encode()
        if not self.store.exists(SETTINGS_FILE) or self.store.read(SETTINGS_FILE) != content:
            self.store.write(SETTINGS_FILE, content)

    def description(self) -> dict[str, Any]:
        description = self.store.read_json(SETTINGS_FILE)
        if description is None:
            raise InputError(f"{self.store} is not a run folder: it has no {SETTINGS_FILE}")
        check_format(description.get("format"), self.store)
        return description

    def record(self) -> Record:
        """The newest whole manifest, or an empty record for a run that has not begun."""
        while True:
            names = self._manifest_names()
            try:
                return next(self._records(names), Record())
            except FileNotFoundError:
                if names == self._manifest_names():
                    raise
                # A live run replaced the manifest between our listing and our reading.

    def records(self) -> list[Record]:
        """Every whole manifest, newest first."""
        return list(self._records(self._manifest_names()))

    def save(self, stem: str, content: bytes) -> StoredFile:
        """Write tensors, which count for nothing until a manifest names them."""
        self.check_fence()
        name = f"{stem}-{self._writer}.safetensors"
        self.store.write(name, content)
        return StoredFile(name=name, size=len(content), crc32=zlib.crc32(content))

    def load(self, file: StoredFile) -> bytes:
        try:
            content = self.store.read(file.name)
        except FileNotFoundError:
            raise StorageError(f"{self.store}/{file.name} is missing") from None
        if len(content) != file.size or zlib.crc32(content) != file.crc32:
            raise StorageError(
                f"{self.store}/{file.name} is damaged: it fails its checksum, "
                f"and has {len(content)} of {file.size} bytes"
            )
        return content

    def commit(self, record: Record, previous: Record | None = None) -> None:
        """Make `record` the run's state. The files of `previous` stay, to fall back on."""
        self.check_fence()
        names = self.store.names()
        manifests = [name for name in names if name.startswith(_MANIFEST_PREFIX)]
        number = int(manifests[-1].split("-")[1]) + 1 if manifests else 0
        manifest = f"{_MANIFEST_PREFIX}{number:06d}-{self._writer}.json"
        self.store.write(manifest, record.model_dump_json().encode())

        kept = {file.name for file in record.files()}
        if previous is not None:
            kept |= {*manifests[-1:], *(file.name for file in previous.files())}
        self.check_fence()
        for name in names:
            ours = name in manifests or name.endswith((".safetensors", PARTIAL_SUFFIX))
            if ours and name not in kept:
                self.store.delete(name)

    def mark(self, outcome: Outcome, error: str | None = None) -> None:
        """Change the outcome of a run that is not final, keeping what it needs to go on."""
        record = self.record()
        if not record.is_final and (record.outcome, record.error) != (outcome, error):
            self.commit(record.model_copy(update={"outcome": outcome, "error": error}))

    def copy_to(self, target: "RunFolder") -> None:
        record = self.record()
        target.store.write(SETTINGS_FILE, self.store.read(SETTINGS_FILE))
        for file in record.files():
            target.store.write(file.name, self.load(file))
        target.commit(record)

    def check_fence(self) -> None:
        if self._launch is not None:
            self._launch.check()

    def _manifest_names(self) -> list[str]:
        return [
            name
            for name in reversed(self.store.names())
            if name.startswith(_MANIFEST_PREFIX) and name.endswith(".json")
        ]

    def _records(self, names: list[str]) -> Iterator[Record]:
        for name in names:
            try:
                record = Record.model_validate_json(self.store.read(name))
            except ValidationError:
                continue  # cut short, so it was never committed
            check_format(record.format, self.store)
            yield record
