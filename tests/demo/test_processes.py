import os
import subprocess
import sys

import psutil
import pytest

from demo.processes import Daemon, wait_until
from tests.support.airflow import is_running

# It ignores SIGTERM, and leaves an orphan in a process group of its own, as a task may.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    if os.fork():
        os._exit(0)
    os.setpgid(0, 0)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(600)
"""

STARTER = """
import os, pathlib, sys, time
from demo.processes import Daemon
daemon = Daemon([sys.executable, "-c", sys.argv[1]], os.environ, pathlib.Path(sys.argv[2]))
time.sleep(600)
"""


def started(log):
    wait_until(lambda: log.exists() and len(log.read_text().split()) == 2, "both processes")
    return [psutil.Process(int(pid)) for pid in log.read_text().split()]


@pytest.mark.parametrize("end", [Daemon.kill, lambda daemon: daemon.stop(grace=0.1)], ids=["kill", "stop"])
def test_ending_a_daemon_ends_its_orphans(tmp_path, end):
    daemon = Daemon([sys.executable, "-c", STUBBORN], os.environ, tmp_path / "log")
    processes = started(daemon.log)

    end(daemon)

    assert not any(map(is_running, processes))


def test_a_daemon_ends_when_its_starter_is_killed(tmp_path, pytestconfig):
    command = [sys.executable, "-c", STARTER, STUBBORN, tmp_path / "log"]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath) as starter:
        try:
            processes = started(tmp_path / "log")
        finally:
            starter.kill()

    assert wait_until(lambda: not any(map(is_running, processes)), "the daemon to end", timeout=60)
