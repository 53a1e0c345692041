import contextlib
import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nearflow.errors import NearflowError, UsageError
from nearflow.options import Options
from nearflow.store import embedded
from nearflow.store.connection import connect
from nearflow.store.patience import Patience
from scripts.benchmarks.harness.processes import free_port
from scripts.faults import servers
from scripts.faults.servers import until

HOLD = "import sys; from nearflow.store.embedded import Embedded; Embedded(sys.argv[1]); print(flush=True); input()"


def server_of(connection) -> int:
    return connection.client.info("server")["process_id"]


def is_running(pid: int) -> bool:
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("folder", ["data", "a long path, with ? # and %41" * 5])
def test_data_outlives_the_server_and_the_server_not_its_users(tmp_path, folder):
    options = Options.of(data_dir=tmp_path / folder)
    with connect(options) as first:
        with connect(options) as second:
            second.client.set("kept", 1)
            pid = server_of(second)
        assert server_of(first) == pid
    assert not is_running(pid)
    with connect(options) as again:
        assert again.client.get("kept") == b"1"


def test_a_folder_outlasts_the_arrival_of_a_redis_too_old_to_read_it(tmp_path, monkeypatch):
    options, old = Options.of(data_dir=tmp_path / "data"), tmp_path / "redis-server"
    with connect(options) as connection:
        connection.client.set("kept", 1)
    made_it = embedded.redis_server()
    monkeypatch.setattr(embedded, "fetched_server", lambda: made_it)
    # All that Redis 7.0 does with the files of Redis 8.
    old.write_text('#!/bin/sh\necho "v=7.0.15 Can\'t handle RDB format version 12"\nexit 1\n')
    old.chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with connect(options) as connection:
        assert connection.client.get("kept") == b"1"


def test_it_is_private(tmp_path):
    with connect(Options.of(data_dir=tmp_path / "data")) as connection:
        assert connection.client.info("server")["tcp_port"] == 0
        modes = [stat.S_IMODE((tmp_path / path).stat().st_mode) for path in ("data", "data/redis.sock")]
        assert modes == [0o700, 0o700]


def test_users_that_start_together_share_one_server(tmp_path):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(6) as pool:
        users = pool.map(lambda _: stack.enter_context(connect(Options.of(data_dir=tmp_path))), range(6))
        assert len(set(map(server_of, users))) == 1


def test_it_stops_when_its_last_user_is_killed(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-c", HOLD, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as user:
        user.stdout.readline()
        with connect(Options.of(data_dir=tmp_path)) as connection:
            pid = server_of(connection)
        assert is_running(pid)
        user.kill()
    until(lambda: not is_running(pid), "the server to stop", 60)


@pytest.mark.parametrize("victim", ["server", "keeper"])
def test_it_comes_back_after_a_kill(tmp_path, victim):
    with connect(Options.of(data_dir=tmp_path)) as connection:
        connection.client.set("kept", 1)
        pid = server_of(connection)
        keeper = int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(pid)]))
        os.kill(pid if victim == "server" else keeper, signal.SIGKILL)
        until(lambda: connection.revive() or server_of(connection) != pid, "a new server", 60)
        assert Patience(connection)(lambda: connection.client.get("kept")) == b"1"
        pid = server_of(connection)
    assert not is_running(pid)


def test_damaged_data_is_reported(tmp_path):
    with connect(Options.of(data_dir=tmp_path)) as connection:
        connection.client.set("kept", 1)
    next(tmp_path.glob("appendonlydir/*.incr.aof")).write_text("not a command\r\n")
    with pytest.raises(NearflowError, match=r"did not start.*redis\.log"), connect(Options.of(data_dir=tmp_path)):
        pass


def test_errors_hold_no_password(tmp_path):
    with servers.standalone(tmp_path) as [server]:
        server.client.config_set("requirepass", "right")
        for url, kind, words in [
            (f"redis://:s3cret@127.0.0.1:{server.port}", NearflowError, "refused the user name or password"),
            (f"redis://me:s3cret@127.0.0.1:{free_port()}", NearflowError, "cannot reach Redis at 127.0.0.1"),
            (f"unix://{tmp_path}/none.sock?password=s3cret", NearflowError, "cannot reach"),
            ("redis://:s3cret/more@127.0.0.1", UsageError, "percent-encoded"),
            (":s3cret@127.0.0.1:6379", UsageError, "must be redis://"),
        ]:
            with pytest.raises(kind, match=words) as refusal, connect(Options.of(redis=url)):
                pass
            assert "s3cret" not in str(refusal.value)
