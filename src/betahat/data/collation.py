"""The order of text in an English locale, whatever the machine's own.

It follows the three levels of the Unicode Collation Algorithm: letters first, then accents, then case.
"""

import unicodedata

_PUNCTUATION = "\t\n\v\f\r _-–—,;:!¡?¿.…·'‘’\"“”«»()[]{}§¶@*/\\&#%‰`´^°©®+±÷×<=>¬|~−≤≥¢$£¥€"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304"
# Letters that sort as other letters, although Unicode does not decompose them.
_SPELT_OUT = str.maketrans(
    {"ø": "o\u0338", "ł": "l\u0338", "đ": "d\u0338", "ð": "d\u0335", "æ": "a\u0335e", "œ": "o\u0335e"}
)


def _weights(character: str) -> tuple[str, str, str]:
    """A character's weight at each level, as text that sorts by code point."""
    if character in _PUNCTUATION:
        return "\0" + chr(_PUNCTUATION.index(character)), "\0", "\0"
    letters = accents = ""
    for part in unicodedata.normalize("NFKD", character).casefold().translate(_SPELT_OUT):
        if unicodedata.combining(part):
            accents += chr(_ACCENTS.index(part) + 1) if part in _ACCENTS else part
        else:
            letters += part if part.isalnum() else "\1" + part
            accents += "\0"
    return letters, accents, chr(character.isupper()) * len(letters)


class _Level(dict[int, str]):
    """A table for `str.translate` that fills itself."""

    def __init__(self, level: int) -> None:
        self._level = level

    def __missing__(self, code: int) -> str:
        return self.setdefault(code, _weights(chr(code))[self._level])


_LETTERS, _ACCENT_MARKS, _CASES = map(_Level, range(3))


def collation_key(text: str) -> tuple[str, str, str, str]:
    return text.translate(_LETTERS), text.translate(_ACCENT_MARKS), text.translate(_CASES), text
