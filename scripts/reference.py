"""Write docs/options.md from the declarations of the commands and options."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nearflow.cli.commands import COMMANDS, HEADINGS, Command, shown_default
from nearflow.options import DECLARED, flag

PAGE = Path(__file__).resolve().parent.parent / "docs" / "options.md"

_INTRODUCTION = """\
# Commands and options

<!-- Written by `python scripts/reference.py` from options.py and cli/commands.py. Edit those. -->

An option has one name in three places: `--max-delay 5s` on the command line, `max_delay = "5s"` in the TOML file given
to `--config`, and `max_delay="5s"` in Python. The command line wins over the file. A duration is `250ms`, `90s`, `5m`,
`2h`, `7d` or a number of seconds.

The exit status is 0 when done, 1 on failure and 2 for wrong usage.
"""

_MEMORY = """\
A collection remembers some options, so that a rerun need not repeat them:

- *fixed*: it defines the contents, so a different value is refused;
- *kept*: until another value is given;
- *input*: while the same input is being resumed.
"""


def _prose(text: str) -> str:
    """Help text as Markdown, with flags and URLs as code."""
    return re.sub(
        r"`[^`]*`|(--[a-z][a-z-]*|\w+://[\w:/]*)", lambda found: f"`{found[1]}`" if found[1] else found[0], text
    )


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _spelling(argument: str, settings: dict[str, Any]) -> str:
    metavar = settings.get("metavar", "")
    return f"{argument} {metavar}".strip() if argument.startswith("-") else metavar


def _command(name: str, command: Command) -> Iterator[str]:
    yield from (f"### `nearflow {name}`", "", _prose(command.help), "")
    for argument, settings in command.arguments.items():
        yield f"- `{_spelling(argument, settings)}`: {_prose(settings['help'])}"
    if command.arguments:
        yield ""


def _group(group: str) -> Iterator[str]:
    yield from (f"### {HEADINGS[group]}", "", _row("Option", "Meaning", "Default", "Commands", "Remembered"))
    yield "|---" * 5 + "|"
    for name, declared in DECLARED.items():
        if declared.group == group:
            spelling = ", ".join(filter(None, [declared.short, f"{flag(name)} {declared.metavar}".strip()]))
            meaning, _, described_default = _prose(declared.help).partition(" Default: ")
            default = f"`{shown_default(name)}`" if shown_default(name) else described_default.removesuffix(".")
            takers = ", ".join(each for each, command in COMMANDS.items() if name in command.options)
            yield _row(f"`{spelling}`", meaning, default, takers, "" if declared.memory == "none" else declared.memory)
    yield ""


def page() -> str:
    commands = [line for name, command in COMMANDS.items() for line in _command(name, command)]
    options = [line for group in HEADINGS for line in _group(group)]
    return "\n".join([_INTRODUCTION, "## Commands", "", *commands, "## Options", "", _MEMORY, *options])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
