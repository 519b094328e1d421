"""JSON with a checksum as its last key, so that a changed digit is never read as a result."""

import json
import re
import zlib
from typing import Any

_SEAL = re.compile(rb',"crc32":"([0-9a-f]{8})"\}\Z')
_SEAL_BYTES = 20


def sealed(json_object: str) -> bytes:
    """The text of a JSON object that is not empty, with its checksum added."""
    body = json_object.encode().removesuffix(b"}")
    return b'%s,"crc32":"%08x"}' % (body, zlib.crc32(body))


def unsealed(content: bytes) -> Any:
    """Parse JSON, and raise ValueError if it fails its checksum. Older files have none."""
    seal = _SEAL.match(content[-_SEAL_BYTES:])
    if seal and int(seal[1], 16) != zlib.crc32(content[:-_SEAL_BYTES]):
        raise ValueError("it fails its checksum")
    return json.loads(content)
