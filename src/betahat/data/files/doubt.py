"""A fault in a cell, found by code that does not know where the cell lies."""

import polars as pl


class Doubt(Exception):
    """`problem` follows the cell's text in a sentence. With `is_text`, the column may be meant as text."""

    def __init__(self, place: int, problem: str, *, is_text: bool = False) -> None:
        self.place, self.problem, self.is_text = place, problem, is_text


def first(mask: pl.Series) -> int | None:
    places = mask.arg_true()
    return int(places[0]) if len(places) else None
