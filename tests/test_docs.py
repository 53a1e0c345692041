"""The examples in the docs run as written, their links lead somewhere, and the reference page is current."""

import contextlib
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest
from markdown_it import MarkdownIt

from nearflow.cli.main import parsed
from scripts import examples, reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def end_session(leader: int) -> None:
    """Stop what a page left running in the background, gently first."""
    members = []
    for process in psutil.process_iter():
        with contextlib.suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                process.terminate()
                members.append(process)
    for process in psutil.wait_procs(members, timeout=10)[1]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def run_page(page: Path, folder: Path) -> tuple[int, str]:
    """The exit status of a page's examples, and all that they printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        process = subprocess.Popen(
            [sys.executable, examples.__file__, page],
            cwd=folder,
            env={**os.environ, "PATH": path, "PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            start_new_session=True,
        )
        try:
            status = process.wait(600)
        finally:
            end_session(process.pid)
        printed.seek(0)
        return status, printed.read()


@pytest.mark.parametrize("page", list(filter(examples.blocks, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    status, printed = run_page(page, tmp_path)
    assert status == 0, printed[-5000:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    inline = [child for token in MarkdownIt().parse(page.read_text(encoding="utf-8")) for child in token.children or []]
    links = [urlsplit(child.attrs.get("href") or child.attrs.get("src") or "") for child in inline]
    assert [link.path for link in links if not link.scheme and not (page.parent / link.path).exists()] == []


def test_commands_that_need_other_machines_or_data_at_least_parse():
    """They are in `text` and `console` blocks, which are not run."""
    shown = [
        shlex.split(command, comments=True)
        for page in PAGES
        for token in MarkdownIt().parse(page.read_text(encoding="utf-8"))
        if token.info in ("text", "console")
        for command in re.findall(r"^(?:\S*\$ |\w+=\S+ )*nearflow (.*)", token.content, re.MULTILINE)
    ]
    assert shown
    for words in shown:
        assert parsed(words)[0].command == words[0]


def test_reference_page_is_current():
    assert reference.PAGE.read_text(encoding="utf-8") == reference.page(), "run: python scripts/reference.py"


@pytest.mark.parametrize(
    "block",
    ["```sh\nsleep 60 &\nfalse\necho on\n```", "```python\nassert False\n```", "```bash\ntrue\n```"],
    ids=["sh", "python", "unknown fence"],
)
def test_a_broken_example_fails_its_page(block, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(f"# Page\n\n{block}\n")
    status, printed = run_page(page, tmp_path)
    assert status != 0
    assert "page.md" in printed


def test_blocks_build_on_each_other_and_background_jobs_are_ended(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '```python title="saved.py"\nWORD = "one"\n```\n'
        "```sh\nword=two\nsleep 600 &\necho $! > job\n```\n"
        "```python\nfrom saved import WORD\n```\n"
        "```text\nfalse\n```\n"
        "```python\nprint(WORD)\n```\n"
        "```sh\necho $word\n```\n"
    )
    assert run_page(page, tmp_path) == (0, "one\ntwo\n")
    job = int((tmp_path / "job").read_text())
    assert not psutil.pid_exists(job) or psutil.Process(job).status() == psutil.STATUS_ZOMBIE
