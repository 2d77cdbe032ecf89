"""A hash of a file's values, not its text, so reformatting the file or writing 1.0 as 1 keeps it valid.

It is the SHA-256 of the JSON with sorted keys, no spaces, and every number as Python writes a float.
Writing floats takes longer than all else in a save or a load, so their digits are taken from the text.
"""

import hashlib
import json
from collections.abc import Callable
from json.encoder import encode_basestring_ascii as quoted
from typing import Any

_WORDS = {None: b"null", True: b"true", False: b"false"}


def _rewritten(number: str) -> bytes:
    return repr(float(number) + 0.0).encode()  # Adding zero turns -0.0 into 0.0.


def _as_written(number: str) -> bytes:
    return b"0.0" if number == "-0.0" else number.encode()


def _canonical(value: Any) -> bytes:
    """The numbers in `value` are bytes already."""
    if (kind := type(value)) is list:
        try:
            return b"[%b]" % b",".join(value)
        except TypeError:
            return b"[%b]" % b",".join(map(_canonical, value))
    if kind is dict:
        pairs = [b"%b:%b" % (quoted(key).encode(), _canonical(value[key])) for key in sorted(value)]
        return b"{%b}" % b",".join(pairs)
    return quoted(value).encode() if kind is str else value if kind is bytes else _WORDS[value]


def checksum(text: str | bytes, spell: Callable[[str], bytes] = _as_written) -> str:
    """Of a JSON object, without its own checksum. By default, its floats must be as Python wrote them."""
    content = json.loads(text, parse_float=spell, parse_int=_rewritten, parse_constant=str.encode)
    content.pop("checksum", None)
    return hashlib.sha256(_canonical(content)).hexdigest()


def has_checksum(text: bytes, wanted: object) -> bool:
    return wanted == checksum(text) or wanted == checksum(text, _rewritten)
