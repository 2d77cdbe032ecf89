"""The checksum against its definition."""

import hashlib
import json

import pytest

from betahat.saving.checksum import checksum, has_checksum

CONTENT = {"z": [[-0.0, -0.01, 1e22, 5e-324], [], [3, "NaN", None]], 'é"': {"b": True, "a": ["[1, -0.0]"]}}
CANONICAL = r'{"z":[[0.0,-0.01,1e+22,5e-324],[],[3.0,"NaN",null]],"\u00e9\"":{"a":["[1, -0.0]"],"b":true}}'
WANTED = hashlib.sha256(CANONICAL.encode()).hexdigest()


def test_it_is_the_hash_of_the_canonical_text():
    assert checksum(json.dumps(CONTENT)) == WANTED


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("-0.01", "-1E-2", True),
        ("1e+22", "10000000000000000000000", True),
        ("3,", "3.00,", True),
        ("-0.01", "0.01", False),
        ("3,", '"3.0",', False),
        ("true", "1", False),
        ("[1, -0.0]", "[1, 0.0]", False),
    ],
)
def test_only_the_values_count(old, new, is_same):
    text = json.dumps(CONTENT | {"checksum": WANTED}, indent=1, sort_keys=True, ensure_ascii=False)
    assert old in text
    assert has_checksum(text.replace(old, new).encode(), WANTED) == is_same
