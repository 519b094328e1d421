"""Where this machine keeps what can be fetched or rebuilt."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """BLACKSMITH_CACHE, or else `blacksmith` in the user's cache folder."""
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("BLACKSMITH_CACHE") or Path(caches) / "blacksmith").expanduser()
