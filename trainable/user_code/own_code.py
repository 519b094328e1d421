"""All of the user's code that one launch needs."""

from collections.abc import Mapping
from typing import Any

from blacksmith.common.errors import InputError, suggest
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.store import Store
from blacksmith.trainable.user_code.bundle import CODE_FOLDER, CodeBundle, store_source
from blacksmith.trainable.user_code.fingerprint import Fingerprint, is_of_a_library
from blacksmith.trainable.user_code.importing import PACKAGE_PREFIX
from blacksmith.trainable.user_code.registry import (
    IN_PROGRAM,
    Kind,
    definitions_in,
    empty_registries,
)
from blacksmith.trainable.user_code.trust import Trust


class OwnCode:
    """The user's code as a launch first saw it. Workers get this in place of the files."""

    def __init__(self, bundles: Mapping[str, CodeBundle] | None = None) -> None:
        self.bundles = dict(bundles or {})  # by the path that a `file` key gives
        self.trust = Trust()
        self.program_modules: set[str] = set()  # of the user's program, that its definitions use
        self._registered = empty_registries()  # by the user's program
        self._digests: dict[tuple[Kind, str | None, str], str] = {}
        self._program_sources: dict[str, str] = {}  # by their digest

    def registered(self, kind: Kind, file: str | None) -> Mapping[str, Any]:
        """Return what that file registers, or without one what the program does."""
        if file is None:
            return IN_PROGRAM[kind] | self._registered[kind]
        return definitions_in(self._bundle(file)).registered[kind]

    def find(self, kind: Kind, name: str, file: str | None) -> Any:
        """Find a definition. In a file, a class or a function also goes by its own name."""
        known = dict(self.registered(kind, file))
        if file is not None:
            known = definitions_in(self._bundle(file)).names | known
        if callable(known.get(name)):
            return known[name]
        if file is None:
            raise InputError(
                f"the {kind} '{name}' was registered in a program. Do this from Python, after "
                f"`register_{kind}` has run"
            )
        own = [
            key for key, value in known.items() if callable(value) and not is_of_a_library(value)
        ]
        raise InputError(f"defines no '{name}'. {suggest(name, own)}")

    def take_up(self, kind: Kind, name: str, file: str | None, definition: Any) -> str:
        """Keep a definition for the workers and for the record, and return its digest."""
        key = (kind, file, name)
        if key in self._digests:
            return self._digests[key]
        if file is None:
            fingerprint = Fingerprint(definition)
            self._registered[kind][name] = definition
            self.program_modules |= _outside_of_files(fingerprint)
            self._program_sources[fingerprint.digest] = fingerprint.source()
            self._digests[key] = fingerprint.digest
        else:
            self._digests[key] = self._digest_in_file(self._bundle(file), definition)
        return self._digests[key]

    def store_in(self, store: Store) -> None:
        """Keep a copy beside the runs."""
        for bundle in self.bundles.values():
            bundle.store_in(store)
        for code_digest, text in self._program_sources.items():
            store_source(store, f"{CODE_FOLDER}/{code_digest}/definitions.py", text)

    def _bundle(self, file: str) -> CodeBundle:
        if file not in self.bundles:
            self.bundles[file] = CodeBundle.read(file)
        if not self.trust.covers(self.bundles[file].content):
            self.trust.grant(self.bundles[file].content)  # the user's settings name it
        return self.bundles[file]

    def _digest_in_file(self, bundle: CodeBundle, definition: Any) -> str:
        if is_of_a_library(definition):  # the file only imports it
            return bundle.digest
        fingerprint = Fingerprint(definition)
        if not _outside_of_files(fingerprint):
            return bundle.digest
        # It also calls code of the user's that does not lie beside it.
        code_digest = digest([bundle.digest, fingerprint.digest])
        self._program_sources[code_digest] = fingerprint.source()
        return code_digest


def _outside_of_files(fingerprint: Fingerprint) -> set[str]:
    return {name for name in fingerprint.modules if not name.startswith(PACKAGE_PREFIX)}
