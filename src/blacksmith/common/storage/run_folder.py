"""One run's folder. An epoch is committed by writing its manifest last, under a new name."""

import json
import re
import secrets
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from blacksmith.common.errors import Damaged, InputError, LaterFormat
from blacksmith.common.storage import copies
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.launch import Launch
from blacksmith.common.storage.record import FORMAT, Cause, Outcome, Record, StoredFile
from blacksmith.common.storage.store import Store

SETTINGS_FILE = "settings.json"
TESTS_FOLDER = "evaluations"
_PRECISION_FILE = "precision.json"
_WRITER = r"(\d{5,}x)?[0-9a-f]{6}"
_MANIFEST = re.compile(rf"manifest-\d{{6,}}-{_WRITER}\.json")
# A commit deletes only what matches this, so a user's own files in the folder are safe.
_OWN_FILE = re.compile(
    rf"({_MANIFEST.pattern}|(initial|[a-z]+-\d{{4,}})-{_WRITER}\.safetensors)"
    r"(\.[0-9a-f]{8}\.partial)?"
)
_RUN_FILE = re.compile(rf"{_OWN_FILE.pattern}|{re.escape(SETTINGS_FILE)}")
_TEST_FILE = re.compile(r"(results|\w+-[0-9a-f]{16}-\d+-\d+)\.json")
_START_FILE = re.compile(r"([0-9a-f]{16})-[0-9a-f]{8}\.safetensors")


def check_format(found: Any, where: object) -> None:
    """Refuse what a later release wrote. A version that is no number is damage: a ValueError."""
    if not isinstance(found, int):
        raise ValueError("it states no format")
    if found > FORMAT:
        raise LaterFormat(
            f"{where} has format {found}, and this release reads up to {FORMAT}. "
            "Upgrade blacksmith-sweeps."
        )


def _parse_precision(content: bytes) -> str:
    precision = json.loads(content)["auto"]
    if precision not in ("fp32", "bf16"):
        raise ValueError("it names no precision")
    return precision


class RunFolder:
    """Reads and writes the settings, manifests and weights of one run."""

    def __init__(
        self, store: Store, launch: Launch | None = None, sweep: Store | None = None
    ) -> None:
        self.store = store
        self.starts = (sweep or store) / "starts"  # natural starts, which a sweep's runs share
        self._sweep = sweep
        self._launch = launch
        self.origin = launch.origin if launch else None
        self._writer = launch.id if launch else secrets.token_hex(3)

    @classmethod
    def of_sweep(cls, sweep: Store, run_id: str, launch: Launch | None = None) -> "RunFolder":
        return cls(sweep / "runs" / run_id, launch, sweep)

    def describe(self, description: Description) -> None:
        """Store what the run is. Paths in its settings may change between launches."""
        copies.write_twice(self.store, SETTINGS_FILE, description.as_json())

    def description(self) -> Description:
        """Return what the run is, and refuse a folder that does not say."""
        reading = self.read_description()
        if reading.content is None:
            cause = reading.damage or f"it has no {SETTINGS_FILE}"
            raise InputError(f"{self.store} is not a run folder: {cause}")
        return reading.content

    def read_description(self) -> copies.Reading[Description]:
        return copies.read_either(self.store, SETTINGS_FILE, self._parse_description)

    def record(self) -> Record:
        """Return the newest whole manifest, or an empty record for a run that has not begun."""
        return self._newest_record()[0]

    def inspect(self, *, checksums: bool = False) -> tuple[Record, list[str]]:
        """Return the record and its files' faults. Without `checksums`, sizes are compared."""
        record, damage = self._newest_record()
        # A live run replaces its files at any moment, and checks them itself when it resumes.
        if record.outcome != "unfinished":
            damage += self._damage_to_files(record, checksums)
        return record, damage

    def last_intact_record(self) -> tuple[Record, list[str]]:
        """Return the newest record whose files are whole, and the faults of any newer ones."""
        damage: list[str] = []
        for record in self._records(self._manifest_names(), damage):
            causes = self._damage_to_files(record, checksums=True)
            if not causes:
                epoch = len(record.history)
                return record, [f"{cause}. Going on from epoch {epoch}" for cause in damage]
            damage.append(causes[0])
        return Record(), [f"{cause}. Training from the start" for cause in damage[:1]]

    def mend(self) -> list[str]:
        """Set a damaged run back to its last whole state, and say what was wrong."""
        # A bucket guards its objects' bits itself, and reading all weights from it takes hours.
        _, damage = self.inspect(checksums=self.store.is_local)
        if not damage:
            return []
        record, warnings = self.last_intact_record()
        self.commit(record)
        return warnings

    def shared_precision(self, resolved: str) -> str:
        """Return what `precision: auto` means in the sweep. The first run to ask settles it."""
        if self._sweep is None:
            return resolved
        for _ in range(2):  # the second reading shows whether another run wrote at the same time
            with suppress(Damaged):
                if settled := self._sweep.read_as(_PRECISION_FILE, _parse_precision):
                    return settled
            self._sweep.write_json(_PRECISION_FILE, {"auto": resolved})
        return resolved

    def save(self, stem: str, content: bytes, suffix: str = "safetensors") -> StoredFile:
        """Write tensors, which count for nothing until a manifest names them."""
        file = self.file_for(stem, content, suffix)
        self.check_fence()
        self.store.write(file.name, content)
        return file

    def file_for(self, stem: str, content: bytes, suffix: str = "safetensors") -> StoredFile:
        """Return what `save` returns, without writing anything."""
        name = f"{stem}-{self._writer}.{suffix}"
        return StoredFile(name=name, size=len(content), crc32=zlib.crc32(content))

    def load(self, file: StoredFile) -> bytes:
        try:
            content = self.store.read(file.name)
        except FileNotFoundError:
            raise Damaged(f"{self.store}/{file.name} is missing") from None
        if len(content) != file.size or zlib.crc32(content) != file.crc32:
            raise Damaged(
                f"{self.store}/{file.name} is damaged: it fails its checksum, "
                f"and has {len(content)} of {file.size} bytes"
            )
        return content

    def commit(self, record: Record, previous: Record | None = None) -> None:
        """Make `record` the run's state. The files of `previous` stay, to fall back on."""
        self.check_fence()
        names = self.store.names()
        manifests = [name for name in names if _MANIFEST.fullmatch(name)]
        number = int(manifests[-1].split("-")[1]) + 1 if manifests else 0
        manifest = f"manifest-{number:06d}-{self._writer}.json"
        self.store.write(manifest, copies.sealed(record.model_dump_json()))

        kept = {file.name for file in record.files()}
        if previous is None:
            # With nothing to fall back on, a power cut must find these files on the disk.
            self.store.sync([*kept, manifest])
        else:
            kept.update(manifests[-1:])
            kept.update(file.name for file in previous.files())
        self.check_fence()
        for name in names:
            if _OWN_FILE.fullmatch(name) and name not in kept:
                self.store.delete(name)

    def mark(self, outcome: Outcome, error: str | None = None, cause: Cause | None = None) -> None:
        """Change the outcome of a run that is not final, keeping what it needs to go on."""
        record = self.record()
        if not record.is_final and (record.outcome, record.error) != (outcome, error):
            ending = {"outcome": outcome, "error": error, "cause": cause}
            self.commit(record.model_copy(update=ending))

    def copy_to(self, target: "RunFolder") -> None:
        record = self.record()
        target.describe(self.description())
        for file in record.files():
            target.store.write(file.name, self.load(file))
        target.commit(record)

    def own_files(self) -> list[tuple[Store, str]]:
        """Return the files that a run and its tests have written, the deepest first."""
        tests = self.store / TESTS_FOLDER
        places = [
            (tests / copies.COPIES_FOLDER, _TEST_FILE),
            (tests, _TEST_FILE),
            (self.store / copies.COPIES_FOLDER, _RUN_FILE),
            (self.store, _RUN_FILE),
        ]
        return [
            (place, name)
            for place, pattern in places
            for name in place.names()
            if pattern.fullmatch(name)
        ]

    def check_fence(self) -> None:
        if self._launch is not None:
            self._launch.check()

    def _parse_description(self, content: bytes) -> Description:
        description = json.loads(content)
        check_format(description["format"], self.store)
        return Description.model_validate(description)

    def _parse_record(self, content: bytes) -> Record:
        manifest = copies.unsealed(content)
        check_format(manifest["format"], self.store)
        return Record.model_validate(manifest)

    def _manifest_names(self) -> list[str]:
        return [name for name in reversed(self.store.names()) if _MANIFEST.fullmatch(name)]

    def _newest_record(self) -> tuple[Record, list[str]]:
        while True:
            names = self._manifest_names()
            damage: list[str] = []
            record = next(self._records(names, damage), None)
            if record is not None:
                return record, damage
            # A live run may have replaced its manifest between our listing and our reading.
            if not names or names == self._manifest_names():
                return Record(), damage

    def _records(self, names: list[str], damage: list[str]) -> Iterator[Record]:
        """Yield the whole manifests among `names`, and add the others' faults to `damage`."""
        for name in names:
            try:
                record = self.store.read_as(name, self._parse_record)
            except Damaged as error:
                damage.append(str(error))
                continue
            if record is not None:
                yield record

    def _damage_to_files(self, record: Record, checksums: bool) -> list[str]:
        sizes = self.store.sizes()
        damage = []
        for file in record.files():
            if checksums or sizes.get(file.name) != file.size:
                try:
                    self.load(file)
                except Damaged as error:
                    damage.append(str(error))
        return damage


def start_file_name(start_id: str, weights: bytes) -> str:
    """Name a start's file by its checksum too, so that a damaged one is passed over."""
    return f"{start_id}-{zlib.crc32(weights):08x}.safetensors"


def read_start(starts: Store, file: str) -> bytes | None:
    """Return the weights in a file, or None unless it is a whole natural start."""
    if not (match := _START_FILE.fullmatch(file)):
        return None
    weights = starts.read(file)
    return weights if file == start_file_name(match[1], weights) else None
