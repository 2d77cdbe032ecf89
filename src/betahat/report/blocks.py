"""What a page is made of. Everything here is plain text, which the template escapes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVarTuple

from betahat.errors import BetahatError

Given = TypeVarTuple("Given")

_PHONE_CHARACTERS = 42


class Text(NamedTuple):
    words: str
    # "hint" for help in reading, and "absent" for what is cut or could not be made.
    style: str = ""


class Fact(NamedTuple):
    name: str
    value: str
    meaning: str = ""


class Facts(NamedTuple):
    facts: Sequence[Fact]


class Column(NamedTuple):
    heading: str
    cells: Sequence[str]
    # A minor column is hidden on a phone.
    is_minor: bool = False
    is_text: bool = False


class Grid(NamedTuple):
    """A table whose first column names the rows."""

    columns: Sequence[Column]
    caption: str = ""
    chosen: int | None = None

    @property
    def is_wide(self) -> bool:
        """Whether a row has too many characters for one line of a phone."""
        shown = [column for column in self.columns if not (column.is_minor or column.is_text)]
        widths = (max(map(len, [*column.cells, *column.heading.split()])) + 1 for column in shown)
        return len(shown) > 2 and sum(widths) > _PHONE_CHARACTERS


class Picture(NamedTuple):
    address: str
    width: int
    height: int
    alt: str
    caption: str


class Gallery(NamedTuple):
    pictures: Sequence[Picture | Text]


Block: TypeAlias = Text | Facts | Grid | Gallery


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


def hint(words: str) -> Text:
    return Text(words, "hint")


def absent(words: str) -> Text:
    return Text(words, "absent")


def section(title: str, make: Callable[[*Given], Sequence[Block]], *given: *Given) -> Section:
    """The blocks that `make` gives, or a sentence that says why there are none."""
    try:
        return Section(title, make(*given))
    except BetahatError as error:
        return Section(title, [absent(str(error))])
