"""Running a command: its messages, and its exit status."""

import gc
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from io import TextIOWrapper

from betahat.cli.arguments import COMMANDS, command_parser, program_parser
from betahat.cli.invocation import Invocation
from betahat.errors import BetahatError, BetahatWarning, UsageError, as_flags
from betahat.models.registry import FITS
from betahat.support import progress
from betahat.support.text import printable

# The module of each command's function, if it is not modelling.py.
_MODULES = {"effects": "effects", "predict": "predicting"}
# What a shell reports of a program ended by SIGINT, and by SIGPIPE.
_INTERRUPTED, _PIPE_CLOSED = 130, 141


def _kinds_in_use(argv: Sequence[str]) -> list[str]:
    """The kind of model that a command is asked for, or all of them for its general help."""
    parser = ArgumentParser(f"betahat {argv[0]}", add_help=False, allow_abbrev=False)
    for flag in ("--model", "--family", "--link"):
        parser.add_argument(flag, nargs="?")
    given = parser.parse_known_args(argv)[0]
    if given.model in FITS:
        return [given.model]
    return list(FITS) if {"-h", "--help"} & set(argv) else ["glm" if given.family or given.link else "lm"]


def _parsed(argv: Sequence[str]) -> tuple[ArgumentParser, Namespace]:
    parser = command_parser(argv[0], _kinds_in_use(argv))
    arguments, surplus = parser.parse_known_intermixed_args(argv[1:])
    if surplus:  # It may be a flag of another kind, which gets a better message.
        arguments, surplus = command_parser(argv[0], FITS).parse_known_intermixed_args(argv[1:])
    if surplus:
        hint = "" if surplus[0].startswith("-") else ". Put a formula, or a pattern of files, in quotes"
        parser.error(printable(f"unrecognized arguments: {' '.join(surplus[:5])}{hint}"))
    return parser, arguments


def main(argv: Sequence[str]) -> int:
    if not argv or argv[0] not in COMMANDS:
        (program := program_parser()).parse_args(argv)
        program.print_help(sys.stderr)
        return 2
    parser, arguments = _parsed(argv)
    command = getattr(import_module(f"betahat.cli.{_MODULES.get(argv[0], 'modelling')}"), argv[0])
    with Invocation(arguments) as invocation, warnings.catch_warnings(), as_flags():
        warnings.simplefilter("always", BetahatWarning)
        warnings.showwarning = lambda message, *_, **__: invocation.warn(str(message))
        try:
            with progress.task(argv[0], not arguments.no_progress):
                printed = command(invocation)
            print(printed, end="\n" if printed else "", flush=True)
            return 0
        except UsageError as error:
            parser.error(printable(str(error)))
        except BetahatError as error:
            invocation.tell("error", str(error))
        except MemoryError:
            invocation.tell("error", "There is not enough memory. Try --stream, or a smaller model.")
        except BrokenPipeError:
            return _PIPE_CLOSED
        except OSError as error:
            invocation.tell("error", f"{error.filename or 'The output'}: {error.strerror or error}.")
    return 1


def run() -> None:
    # Importing the libraries would set off several searches of every object, for no garbage.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = main(sys.argv[1:])
    except KeyboardInterrupt:
        status = _INTERRUPTED
    if status:
        # Python would try again, as it ends, to write what could not be written.
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # Searching the libraries for garbage, as Python ends, would take as long as a small command.
    gc.freeze()
    sys.exit(status)
