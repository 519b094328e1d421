"""Keeps the credentials in a URI out of whatever is printed or stored."""

import re

_USER_INFO = re.compile(r"(?<=://)[^\s/@:]*(:\S*)?@")
_SECRET_PARAMETER = re.compile(
    r"(?i)([?&;][\w-]*(?:secret|password|pwd|token|key|sig)[\w-]*=)[^&\s]+"
)


def redacted(text: str) -> str:
    """The text without the user names, passwords and keys of any URI in it."""
    return _SECRET_PARAMETER.sub(r"\1***", _USER_INFO.sub("", text))
