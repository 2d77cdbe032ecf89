"""One run of a command: its arguments, its data, and what it has told the user."""

import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import fields
from typing import Any

from betahat.data.files.options import ReadOptions
from betahat.data.paths import files_named, read
from betahat.data.streams.source import Source
from betahat.data.table import Table
from betahat.errors import BetahatError, UsageError, spelled
from betahat.support import progress
from betahat.support.text import printable


class Invocation(ExitStack):
    def __init__(self, arguments: Namespace) -> None:
        super().__init__()
        self.arguments = arguments
        self.warnings: list[str] = []
        self.source = "standard input" if arguments.data == "-" else arguments.data
        self._copy: str | None = None

    def given(self, *names: str) -> dict[str, Any]:
        """Those of these options that the user set."""
        values = {name: getattr(self.arguments, name, None) for name in names}
        return {name: value for name, value in values.items() if value is not None and value is not False}

    def refuse(self, names: Collection[str], context: str) -> None:
        for name in self.given(*names):
            raise UsageError(f"{spelled(name)} does not apply {context}")

    def _named(self, message: str) -> str:
        """The message with the name of a pipe in place of that of its temporary copy."""
        return message.replace(self._copy, self.source) if self._copy else message

    def tell(self, kind: str, message: str) -> None:
        # A message about a formula points to the place on lines of its own.
        lines = map(printable, self._named(message).split("\n"))
        progress.say(f"betahat: {kind}: " + "\n".join(lines))

    def warn(self, message: str) -> None:
        if (message := self._named(message)) not in self.warnings:
            self.warnings.append(message)
            self.tell("warning", message)

    def check_outputs(self, *names: str, inputs: Collection[str] = ()) -> None:
        """Refuse, before any work, to write over an input or another output, or where nothing can be."""
        is_piped = self.arguments.data == "-"
        taken = [*inputs, *(["/dev/stdin"] if is_piped else files_named(self.arguments.data))]
        if os.path.isfile("/dev/stdout") and any(_is_same_file("/dev/stdout", path) for path in taken):
            raise BetahatError("The output is redirected into a file that this command reads. Use another.")
        for name, given in self.given(*names).items():
            path = os.path.expanduser(given)
            if any(_is_same_file(path, os.path.expanduser(other)) for other in taken):
                raise BetahatError(
                    f"{spelled(name)} would write over {given}, which this command also uses. "
                    "Choose another name."
                )
            if not os.path.isdir(folder := os.path.dirname(path) or "."):
                raise BetahatError(f"{given} cannot be written: there is no folder {folder}.")
            taken.append(path)

    def open_data(self) -> Table | Source:
        path = self.arguments.data
        if path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))):
            path = self._copy = self._copied(path)
        options = self.given(*(field.name for field in fields(ReadOptions)))
        try:
            ReadOptions(**options)
        except BetahatError as error:
            raise UsageError(error) from None
        return read(path, stream=self.arguments.stream, **options)

    def _copied(self, pipe: str) -> str:
        """A pipe can be read only once, and a model may need several passes."""
        if pipe == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise UsageError("DATA is -, but nothing is piped in")
        path = os.path.join(self.enter_context(tempfile.TemporaryDirectory()), "data")
        with open(0 if pipe == "-" else pipe, "rb", closefd=pipe != "-") as source, open(path, "wb") as copy:
            shutil.copyfileobj(source, copy)
        return path


def _is_same_file(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)
