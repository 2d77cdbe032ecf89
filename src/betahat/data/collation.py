"""The order of text in an English locale, whatever the machine's own.

It follows the three levels of the Unicode Collation Algorithm: letters first, then accents, then case.
"""

import unicodedata
from functools import cache

_PUNCTUATION = "\t\n\v\f\r _-–—,;:!¡?¿.…·'‘’\"“”«»()[]{}§¶@*/\\&#%‰`´^°©®+±÷×<=>¬|~−≤≥¢$£¥€"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304"
# Letters that sort as other letters, although Unicode does not decompose them.
_SPELT_OUT = str.maketrans(
    {"ø": "o\u0338", "ł": "l\u0338", "đ": "d\u0338", "ð": "d\u0335", "æ": "a\u0335e", "œ": "o\u0335e"}
)


@cache
def _weights(character: str) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    letters: list[int] = []
    accents: list[int] = []
    if character in _PUNCTUATION:
        return (_PUNCTUATION.index(character),), (0,), (0,)
    for part in unicodedata.normalize("NFKD", character).casefold().translate(_SPELT_OUT):
        if unicodedata.combining(part):
            accents.append(_ACCENTS.index(part) + 1 if part in _ACCENTS else ord(part))
        else:
            letters.append(ord(part) + (0x200000 if part.isalnum() else len(_PUNCTUATION)))
            accents.append(0)
    return tuple(letters), tuple(accents), (int(character.isupper()),) * len(letters)


def collation_key(text: str) -> tuple[list[int], list[int], list[int], str]:
    letters: list[int] = []
    accents: list[int] = []
    cases: list[int] = []
    for letter, accent, case in map(_weights, text):
        letters += letter
        accents += accent
        cases += case
    return letters, accents, cases, text
