"""Run the examples of a Markdown page, in order, in the current folder: python scripts/examples.py PAGE

`python` blocks share this interpreter, and `sh` blocks share one `bash -e`. A block whose fence names a file, as in
toml title="nearflow.toml", is saved under that name instead. Other languages, such as `text`, are left alone.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import types
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

# Under these names an example would look tested and not be.
_MISSPELLED = {"bash": "sh", "shell": "sh", "zsh": "sh", "py": "python", "python3": "python", "pycon": "python"}


@dataclass(frozen=True)
class Block:
    language: str
    file_name: str | None
    line: int
    code: str


def blocks(page: Path) -> list[Block]:
    """The blocks of a page that are run or saved."""
    found = []
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type == "fence" and token.map:
            language = token.info.strip().partition(" ")[0]
            title = re.search(r'title="([^"]+)"', token.info)
            if title or language in ("python", "sh", *_MISSPELLED):
                found.append(Block(language, title and title[1], token.map[0] + 1, token.content))
    return found


class Shell:
    """One bash, so that variables and background jobs carry over from block to block."""

    def __init__(self) -> None:
        done, self._done_descriptor = os.pipe()
        self._bash = subprocess.Popen(
            ["bash", "-e"], stdin=subprocess.PIPE, pass_fds=[self._done_descriptor], text=True, bufsize=1
        )
        os.close(self._done_descriptor)
        self._done = os.fdopen(done)

    def succeeds(self, code: str) -> bool:
        # Background jobs must not inherit the pipe, or a bash that has failed would never seem to end.
        redirections = f"</dev/null {self._done_descriptor}>&-"
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as script:
            print(code, file=script, flush=True)
            print(f"source {shlex.quote(script.name)} {redirections}", file=self._bash.stdin)
            print(f"echo done >&{self._done_descriptor}", file=self._bash.stdin)
            return bool(self._done.readline())


def run(page: Path) -> None:
    shell = Shell()
    # As in a user's own script, which is `__main__` and can import from its folder.
    script = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0] = os.getcwd()
    for block in blocks(page):
        if block.file_name:
            Path(block.file_name).parent.mkdir(parents=True, exist_ok=True)
            Path(block.file_name).write_text(block.code, encoding="utf-8")
        elif block.language in _MISSPELLED:
            sys.exit(f"{page}:{block.line}: fence this block as {_MISSPELLED[block.language]}, or as text")
        elif block.language == "python":
            exec(compile("\n" * block.line + block.code, page, "exec"), vars(script))
            sys.stdout.flush()
        elif not shell.succeeds(block.code):
            sys.exit(f"{page}:{block.line}: this block failed:\n{block.code}")


if __name__ == "__main__":
    run(Path(sys.argv[1]).resolve())
