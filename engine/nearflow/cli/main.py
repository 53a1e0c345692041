"""The `nearflow` command: parse arguments, then hand over to the command's own module."""

import argparse
import atexit
import difflib
import gc
import os
import sys
import tomllib
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from nearflow.cli.commands import COMMANDS, HEADINGS, Command, shown_default
from nearflow.errors import NearflowError, PeerLost, UsageError
from nearflow.options import DECLARED, Options, flag


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _add_options(parser: argparse.ArgumentParser, command: Command) -> None:
    groups: dict[str, Any] = {}
    for name in command.options:
        declared = DECLARED[name]
        if declared.group not in groups:
            groups[declared.group] = parser.add_argument_group(HEADINGS[declared.group])
        flags = filter(None, [declared.short, flag(name)])
        default = shown_default(name)
        text = declared.help.replace("%", "%%") + (f" Default: {default}." if default else "")
        if declared.metavar:
            action = "append" if declared.repeats else "store"
            groups[declared.group].add_argument(*flags, action=action, metavar=declared.metavar, help=text)
        else:
            groups[declared.group].add_argument(*flags, action="store_true", default=None, help=text)
    if command.options:
        parser.add_argument("--config", metavar="FILE", help="A TOML file of options; the command line wins over it.")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nearflow", description="Exact k nearest neighbours of every event in a stream.")
    parser.add_argument("--version", action="store_true", help="Show the version.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in COMMANDS.items():
        sub = commands.add_parser(name, help=command.help, description=command.help, allow_abbrev=False)
        for argument, settings in command.arguments.items():
            sub.add_argument(argument, **settings)
        _add_options(sub, command)
    return parser


def _about(word: str, name: str | None) -> str:
    """Why a word of the command line fits nowhere, and what may have been meant."""
    if name is None:
        return f"the command comes first, before {word.partition('=')[0]} (see `nearflow --help`)"
    command, see = COMMANDS[name], f"(see `nearflow {name} --help`)"
    if not word.startswith("-"):
        hint = "; name a collection with --name" if "name" in command.options else ""
        return f"too many arguments for `{name}`{hint} {see}"
    word = word.partition("=")[0]
    if others := [other for other, each in COMMANDS.items() if word in each.flags]:
        return f"{word} is not an option of `{name}`, but of {', '.join(others)} {see}"
    close = difflib.get_close_matches(word, command.flags, 1, 0.7)
    return f"unknown option {word}{f'; did you mean {close[0]}?' if close else ''} {see}"


def _configured(path: str, command: Command) -> dict[str, Any]:
    """The file's options. One file can serve every command, so those for other commands are checked and dropped."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            values = {name.replace("-", "_"): value for name, value in tomllib.loads(file.read()).items()}
        Options.of(**values)
    except ValueError as fault:
        raise UsageError(f"{path}: {fault}") from None
    return {name: value for name, value in values.items() if name in command.options}


def parsed(argv: Sequence[str] | None) -> tuple[argparse.Namespace, Options]:
    arguments, unknown = _parser().parse_known_args(argv)
    if unknown:
        raise UsageError(_about(unknown[0], arguments.command))
    if arguments.command is None:
        return arguments, Options()
    command = COMMANDS[arguments.command]
    values = _configured(arguments.config, command) if getattr(arguments, "config", None) else {}
    values |= {name: value for name in command.options if (value := getattr(arguments, name)) is not None}
    return arguments, Options.of(**values)


def _run(argv: Sequence[str] | None) -> int:
    arguments, options = parsed(argv)
    if arguments.version:
        print("nearflow", import_module("importlib.metadata").version("nearflow"))
        return 0
    if arguments.command is None:
        _parser().print_help(sys.stderr)
        return UsageError.exit_status
    # A stream makes many objects and hardly a cycle, and a full collection stalls every lookup for tens of ms.
    gc.set_threshold(50_000, 20, 20)
    atexit.register(gc.freeze)  # Spares the exit a collection of everything.
    # A scan takes Python's lock many times a batch, and by default waits 5 ms for it each time.
    sys.setswitchinterval(0.0005)
    # The workers fill the cores, and a pool of BLAS's would only spin beside the imports.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Each command's module has `main(arguments, options)`, and loads only now, which keeps `--help` quick.
    status: int = import_module(f"nearflow.cli.{arguments.command}").main(arguments, options)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    try:
        status = _run(argv)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has all that it wants. Keep Python's own last flush from complaining.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except KeyboardInterrupt:
        return 130
    except NearflowError as fault:
        print(f"error: {fault}", file=sys.stderr, flush=True)
        if isinstance(fault, PeerLost):
            os._exit(fault.exit_status)
        return fault.exit_status
    except OSError as fault:
        cause = f"{fault.filename}: {fault.strerror}" if fault.filename else fault
        print(f"error: {cause}", file=sys.stderr)
        return 1
