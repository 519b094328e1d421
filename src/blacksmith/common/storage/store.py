"""A folder on a disk or in a bucket. All stored files pass through here."""

import errno
import json
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pyarrow import ArrowException, fs

from blacksmith.common.errors import Damaged, InputError, LaterFormat, StorageError, StorageFull
from blacksmith.common.words import first_line, redacted

PARTIAL_SUFFIX = ".partial"
# Unless this is true, the AWS SDK asks the instance metadata address, on any machine.
METADATA_SWITCH = "AWS_EC2_METADATA_DISABLED"
_MOST_READS = 5  # of a file that keeps being replaced
_RETRY_PAUSES = (0.1, 0.3, 1.0, 4.0)  # seconds
_GCS_RETRY_SECONDS = 15  # for each of our own tries; Arrow's default is 15 minutes
_FULL = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_FORBIDDEN = {errno.EACCES, errno.EPERM, errno.EROFS}
_WRONG_PATH = {errno.ENOENT, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG}
_LASTING = _FULL | _FORBIDDEN | _WRONG_PATH

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    """A folder whose files are read and written whole."""

    filesystem: fs.FileSystem
    path: str
    scheme: str = ""  # such as "s3://"; empty on a disk

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> Self:
        text = os.fspath(location)
        if "://" not in text:
            return cls(fs.LocalFileSystem(), str(Path(text).expanduser().resolve()))
        os.environ.setdefault(METADATA_SWITCH, "true")
        try:
            filesystem, path = fs.FileSystem.from_uri(_with_retry_limit(text))
        except (OSError, ValueError, ArrowException) as error:
            raise InputError(redacted(f"cannot open {text}: {error}")) from None
        scheme = "" if filesystem.type_name == "local" else f"{text.partition('://')[0]}://"
        return cls(filesystem, path.rstrip("/"), scheme)

    def __str__(self) -> str:
        """Return the location without credentials."""
        return self.scheme + self.path

    def __truediv__(self, name: str) -> "Store":
        return Store(self.filesystem, f"{self.path}/{name}", self.scheme)

    @property
    def is_local(self) -> bool:
        return not self.scheme

    def names(self) -> list[str]:
        """List the files and folders directly inside, sorted. An absent folder has none."""
        return sorted(self.sizes())

    def sizes(self) -> dict[str, int | None]:
        """Return the bytes in each file directly inside, and None for each folder."""
        selector = fs.FileSelector(self.path, allow_not_found=True)
        infos = self._tried("list", "", lambda: self.filesystem.get_file_info(selector))
        return {info.base_name: info.size for info in infos}

    def exists(self, name: str) -> bool:
        target = f"{self.path}/{name}"
        info = self._tried("look for", name, lambda: self.filesystem.get_file_info(target))
        return info.type != fs.FileType.NotFound

    def read(self, name: str) -> bytes:
        """Read one whole version of the file, even while it is being replaced."""
        for _ in range(_MOST_READS):
            content = self._tried("read", name, lambda: self._read_whole(f"{self.path}/{name}"))
            if content is not None:
                return content
        raise StorageError(f"cannot read {self}/{name}: it changed during {_MOST_READS} reads")

    def write(self, name: str, content: bytes) -> None:
        """Write a file so that readers see the old or the new one, on a disk by a rename."""
        self._tried("write", name, lambda: self._write_whole(f"{self.path}/{name}", content))

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._tried("delete", name, lambda: self.filesystem.delete_file(f"{self.path}/{name}"))

    def delete_if_empty(self) -> None:
        if not self.names():
            with suppress(FileNotFoundError):
                self._tried("delete", "", lambda: self.filesystem.delete_dir(self.path))

    def sync(self, names: Iterable[str]) -> None:
        """Wait until these files and their names are on the disk. A bucket's writes are already."""
        if not self.is_local:
            return
        for name in [*names, "."]:
            # Not tried again: after a failure, a second fsync can pass though the data is lost.
            with suppress(FileNotFoundError), self._explained("write", name):
                descriptor = os.open(f"{self.path}/{name}", os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                except OSError as error:
                    if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot
                        raise
                finally:
                    os.close(descriptor)

    def read_as(self, name: str, parse: Callable[[bytes], T]) -> T | None:
        """Parse a file, or return None if it is absent. One that does not parse is Damaged."""
        # A network mount may show a file half replaced, so only the same content twice is damage.
        earlier = None
        while True:
            try:
                content = self.read(name)
            except FileNotFoundError:
                return None
            try:
                return parse(content)
            except LaterFormat:
                raise
            except (ValueError, LookupError, TypeError) as error:
                if content == earlier:
                    cause = first_line(error)
                    raise Damaged(f"{self}/{name} is damaged: {cause}") from None
                earlier = content

    def write_json(self, name: str, content: Any) -> None:
        self.write(name, json.dumps(content, indent=1).encode())

    def _read_whole(self, target: str) -> bytes | None:
        # A bucket is asked for a file's size and then for that many bytes. If the file is replaced
        # in between, the read is torn, and its length is not the file's.
        with self.filesystem.open_input_stream(target, compression=None) as file:
            content = file.read()
        is_whole = self.is_local or self.filesystem.get_file_info(target).size == len(content)
        return content if is_whole else None

    def _write_whole(self, target: str, content: bytes) -> None:
        if not self.is_local:
            with self.filesystem.open_output_stream(target, compression=None) as file:
                file.write(content)
            return
        partial = Path(f"{target}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
        partial.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _tried(self, verb: str, name: str, operation: Callable[[], T]) -> T:
        """Run an operation, and try again after growing pauses if its error may pass."""
        with self._explained(verb, name):
            for pause in _RETRY_PAUSES:
                try:
                    return operation()
                except OSError as error:
                    if not self._may_pass(error):
                        raise
                time.sleep(pause)
            return operation()

    def _may_pass(self, error: OSError) -> bool:
        if error.errno is None:  # as for all of a bucket's errors
            return not (self.is_local or isinstance(error, FileNotFoundError))
        return error.errno not in _LASTING

    @contextmanager
    def _explained(self, verb: str, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else redacted(str(error))
            kind = StorageFull if error.errno in _FULL else StorageError
            raise kind(f"cannot {verb} {self}/{name}: {cause}") from None
        except ArrowException as error:  # such as for HTTP 400
            raise StorageError(f"cannot {verb} {self}/{name}: {redacted(str(error))}") from None


def _with_retry_limit(uri: str) -> str:
    if not uri.startswith(("gs://", "gcs://")) or "retry_limit_seconds=" in uri:
        return uri
    return f"{uri}{'&' if '?' in uri else '?'}retry_limit_seconds={_GCS_RETRY_SECONDS}"


def cache_folder() -> Path:
    """Return BLACKSMITH_CACHE, or else `blacksmith` in the user's cache folder."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("BLACKSMITH_CACHE") or Path(caches) / "blacksmith").expanduser()
