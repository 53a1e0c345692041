"""Two hosts on one machine: this process's network namespace and a second one, joined by a virtual cable."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

from scripts.benchmarks.harness.processes import started
from scripts.faults.servers import until

# Runs a command as root of namespaces of its own, so that nothing below touches the machine's network.
ISOLATED = ("unshare", "--user", "--map-root-user", "--net")
HERE, _THERE = "10.0.0.1", "10.0.0.2"


@dataclass(frozen=True)
class OtherHost:
    prefix: tuple[str, ...]  # Runs a command there.

    def plug(self, state: str) -> None:
        _ip(f"link set here {state}")


def _ip(words: str, prefix: tuple[str, ...] = ()) -> None:
    subprocess.run([*prefix, "ip", *words.split()], check=True)


@contextlib.contextmanager
def other_host() -> Iterator[OtherHost]:
    """Only for a process that was started under `ISOLATED`."""
    with started("unshare", "--net", "sleep", "infinity") as holder:
        until(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"), "a namespace")
        there = ("nsenter", "--target", str(holder.pid), "--net")
        _ip(f"link add name here type veth peer name there netns {holder.pid}")
        for prefix, device, address in [((), "here", HERE), (there, "there", _THERE)]:
            for words in (f"address add {address}/24 dev {device}", f"link set {device} up", "link set lo up"):
                _ip(words, prefix)
        yield OtherHost(there)
