"""The wheel does its main job far from the checkout, with only the dependencies that it declares."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def run(*command: object, cwd: Path) -> subprocess.CompletedProcess[str]:
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(scope="module")
def installed(tmp_path_factory) -> Path:
    """The folder of programs of a new environment that holds the wheel."""
    folder = tmp_path_factory.mktemp("installed")
    run("uv", "build", "--python", sys.executable, "--out-dir", folder, ROOT, cwd=folder)
    run("uv", "venv", "--python", sys.executable, "environment", cwd=folder)
    run("uv", "pip", "install", "--python", "environment", *folder.glob("*.whl"), cwd=folder)
    return folder / "environment" / "bin"


def test_only_the_package_is_installed_and_it_is_whole(installed, tmp_path):
    listing = "import importlib.metadata as m; print(*m.files('nearflow'), sep='\\n')"
    files = run(installed / "python", "-c", listing, cwd=tmp_path).stdout.splitlines()
    sources = ROOT / "engine"
    expected = {path for path in sources.rglob("*") if path.is_file() and "__pycache__" not in path.parts}
    assert {sources / name for name in files if not name.startswith(("../", "nearflow-"))} == expected


def test_demo_runs(installed, tmp_path):
    done = run(installed / "nearflow", "demo", cwd=tmp_path)
    assert "1,797" in done.stdout + done.stderr


def test_replay_finds_the_nearest(installed, tmp_path):
    events = [{"id": "far", "vector": [30, 40]}, {"id": "near", "vector": [3, 4]}, {"id": "q", "vector": [0, 0]}]
    (tmp_path / "events.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))
    done = run(installed / "nearflow", "replay", "events.jsonl", cwd=tmp_path)
    assert json.loads(done.stdout.splitlines()[-1])["neighbors"] == [
        {"id": "near", "distance": 5.0},
        {"id": "far", "distance": 50.0},
    ]
