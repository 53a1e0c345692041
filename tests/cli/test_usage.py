import pytest

from nearflow.cli.main import main


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run --widow 5", "did you mean --window? (see `nearflow run --help`)"),
        ("run --max_delay=5", "did you mean --max-delay?"),
        ("run --reddis=redis://:hunter2@db", "did you mean --redis?"),
        ("run in.jsonl --speed 2", "not an option of `run`, but of replay"),
        ("drop films", "name a collection with --name"),
        ("run --alert-within no", "must be a number, or off"),
        ("run --data-dir /dev/null", "--data-dir must be a folder"),
        ("run --peers 1 --listen 127.0.0.1:0", "set NEARFLOW_PEER_SECRET"),
        ("join 127.0.0.1:0 --port 99999", "--port must be"),
    ],
)
def test_a_mistake_is_named_in_one_line_and_makes_nothing(line, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NEARFLOW_PEER_SECRET", raising=False)
    assert main(line.split()) == 2
    [said] = capsys.readouterr().err.splitlines()
    assert message in said and "hunter2" not in said
    assert not list(tmp_path.iterdir())
