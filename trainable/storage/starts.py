"""The files of natural starts, which the runs of a sweep share."""

import re
import zlib

from trainable.storage.store import Store

_FILE = re.compile(r"([0-9a-f]{16})-[0-9a-f]{8}\.safetensors")


def start_file_name(start_id: str, weights: bytes) -> str:
    """It holds the checksum, so that a damaged file is passed over and its start trained again."""
    return f"{start_id}-{zlib.crc32(weights):08x}.safetensors"


def read_start(starts: Store, file: str) -> bytes | None:
    """The weights in a file, or None unless it is a whole natural start."""
    if not (match := _FILE.fullmatch(file)):
        return None
    weights = starts.read(file)
    return weights if file == start_file_name(match[1], weights) else None
