"""Send a stream through faults, and check that the output equals that of `replay`."""

import argparse
import contextlib
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from scripts.faults import hosts, servers
from scripts.faults.engine import Broken
from scripts.faults.trial import Trial

SETUPS = {
    "file": "a followed file to a file, on one Redis",
    "stream": "`nearflow send` to the Redis streams, on one Redis",
    "cluster": "a followed file to a file, on a Redis Cluster of three nodes",
    "hosts": "a followed file to a file, with the engine in two network namespaces (Linux)",
}


def _trial(setup: str, seed: int, events: int, faults: int) -> None:
    began = time.monotonic()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="chaos-")))
        host = stack.enter_context(hosts.other_host()) if setup == "hosts" else None
        nodes = stack.enter_context((servers.cluster if setup == "cluster" else servers.standalone)(folder))
        trial = Trial(folder, nodes, seed, streamed=setup == "stream", host=host)
        struck = stack.enter_context(contextlib.closing(trial)).run(events, faults)
    print(f"{setup}: {events:,} events through {faults} faults in {time.monotonic() - began:.0f} s equal a replay")
    print("  " + ", ".join(f"{count} × {fault}" for fault, count in sorted(struck.items())), flush=True)


def main() -> int:
    listed = "\n".join(f"  {name:<8} {what}" for name, what in SETUPS.items())
    parser = argparse.ArgumentParser(
        "scripts/chaos", description=__doc__, epilog=f"setups:\n{listed}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("setups", nargs="*", metavar="SETUP", help="Default: all.")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not set(given.setups) <= SETUPS.keys() or not 0 < given.faults < given.events:
        parser.error(f"choose setups among {', '.join(SETUPS)}, and fewer faults than events")
    failed = False
    for setup in given.setups or SETUPS:
        again = [setup, f"--events={given.events}", f"--faults={given.faults}", f"--seed={given.seed}"]
        if setup == "hosts" and not given.isolated:
            failed |= bool(subprocess.call([*hosts.ISOLATED, sys.executable, "-m", __package__, *again, "--isolated"]))
            continue
        try:
            _trial(setup, given.seed, given.events, given.faults)
        except (Broken, TimeoutError) as fault:
            print(f"FAILED: scripts/chaos {' '.join(again)}\n{fault}", file=sys.stderr)
            failed = True
    return int(failed)


sys.exit(main())
