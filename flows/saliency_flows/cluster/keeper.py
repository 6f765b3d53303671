"""Runs a command until standard input closes, then ends all that the command started.

The process that holds the other end of that pipe cannot die without closing it, so nothing
outlives it, even after `kill -9`. This file runs as a script, on the standard library alone.
"""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
from contextlib import suppress


def keep(command: list[str], scratch: str, cleanup: list[str]) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    child = None
    try:
        if command:
            child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        while not (child and child.poll() is not None):
            if select.select([sys.stdin], [], [], 0.2)[0]:
                break
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if child:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        if cleanup:
            subprocess.run(cleanup, check=False)
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    keep(**json.loads(sys.argv[1]))
