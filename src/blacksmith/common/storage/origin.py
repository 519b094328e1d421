"""Where a launch came from: who started it, with which command, and from which code."""

import getpass
import hashlib
import json
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, version
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from blacksmith.common.words import redacted

_PACKAGE = Path(__file__).parents[2]
_OWN_NAME = "blacksmith-sweeps"
_LIBRARIES = "torch torchvision timm numpy pyautoattack ray optuna scikit-learn".split()
_SECRET_ARGUMENT = re.compile(r"(?i)(--[\w-]*(?:secret|password|token|key)[\w-]*[= ])('[^']*'|\S+)")
_GIT_SECONDS = 10


class Commit(BaseModel):
    """A git repository's state."""

    id: str
    has_changes: bool = False  # in files that git tracks
    address: str | None = None  # of its remote `origin`

    def __str__(self) -> str:
        return self.id + (" with changes" if self.has_changes else "")

    @classmethod
    def of(cls, folder: Path) -> Self | None:
        """Return the state of the repository that holds the folder, if one does."""
        if not (head := _git(folder, "rev-parse", "--verify", "HEAD")):
            return None
        changes = _git(folder, "status", "--porcelain", "--untracked-files=no")
        address = redacted(_git(folder, "remote", "get-url", "origin") or "")
        return cls(id=head, has_changes=changes != "", address=address or None)


class Origin(BaseModel):
    """What a run records of each launch that trains it. None of it is in the run's id."""

    user: str | None = None
    command: str
    commit: Commit | None = None  # of the user's repository
    own_commit: Commit | None = None  # of this package, unless it was installed from a wheel
    own_digest: str  # of this package's source
    versions: dict[str, str]

    @property
    def id(self) -> str:
        """A digest, which launches share if they differ in nothing."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()[:8]

    @classmethod
    def here(cls, sweep_file: Path | None = None) -> Self:
        """Describe this process. The user's repository is the sweep file's, or the current one."""
        user = None
        with suppress(OSError, KeyError):  # a container's user may have no name
            user = getpass.getuser()
        program, *arguments = sys.argv or [""]
        command = redacted(shlex.join([Path(program).name or "python", *arguments]))
        own_commit, own_digest, versions = _installation()
        return cls(
            user=user,
            command=_SECRET_ARGUMENT.sub(r"\1***", command),
            commit=(sweep_file and Commit.of(sweep_file.parent)) or Commit.of(Path()),
            own_commit=own_commit,
            own_digest=own_digest,
            versions=versions,
        )


@cache
def _installation() -> tuple[Commit | None, str, dict[str, str]]:
    source = hashlib.sha256()
    for part in ("analysis", "common", "sweeps", "trainable"):
        for file in sorted((_PACKAGE / part).rglob("*.py")):
            source.update(file.read_bytes())
    versions = {}
    for name in (_OWN_NAME, *_LIBRARIES):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return _own_commit(), source.hexdigest()[:16], versions


def _own_commit() -> Commit | None:
    # An environment may lie within the user's own repository, which does not track it.
    if _git(_PACKAGE, "ls-files", "__init__.py"):
        return Commit.of(_PACKAGE)
    with suppress(PackageNotFoundError, KeyError):  # pip notes a git URL's commit
        note = json.loads(distribution(_OWN_NAME).read_text("direct_url.json") or "{}")
        return Commit(id=note["vcs_info"]["commit_id"], address=redacted(note["url"]))
    return None


def _git(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if it fails or is not installed."""
    command = ["git", "--no-optional-locks", "-C", str(folder), *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, capture_output=True, check=True, timeout=_GIT_SECONDS)
        return done.stdout.decode(errors="replace").strip()
    return None
