"""The demo as a terminal runs it, over two hours in place of the whole day."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import psutil
import pytest

from demo.airflow_api import AirflowApi
from demo.flights import load_flights
from demo.processes import wait_until
from tests.support.airflow import is_running
from tests.support.lake import at

HOUR, COMMIT = timedelta(hours=1), timedelta(minutes=5)


class Terminal:
    def __init__(self, process, output):
        self.process, self._output = process, output

    @property
    def text(self):
        return self._output.read_text()

    def wait_for(self, check, what):
        def found():
            assert self.process.poll() is None, self.text
            return check()

        return wait_until(found, what, timeout=800)

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)


@pytest.fixture
def demo(tmp_path, pytestconfig):
    @contextmanager
    def run(*arguments):
        (tmp_path / "tmp").mkdir()
        with (tmp_path / "output").open("w") as output:
            process = subprocess.Popen(
                [sys.executable, "-m", "demo", *arguments],
                cwd=pytestconfig.rootpath,
                env={**os.environ, "TMPDIR": str(tmp_path / "tmp")},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield Terminal(process, tmp_path / "output")
        finally:
            process.kill()
            process.wait()

    return run


def rows_by(start, as_of, outage):
    """An hour's committed rows, from the flights alone: no table, no Airflow, none of the provider."""
    ticks = (f.arrival_time + (start - f.arrival_time) % COMMIT for f in load_flights(start, start + HOUR))
    return sum((outage[1] if outage[0] < tick < outage[1] else tick) <= as_of for tick in ticks)


@pytest.mark.daemons
@pytest.mark.timeout(900)
def test_it_reports_true_figures_keeps_airflow_up_and_ends_on_ctrl_c(demo, tmp_path):
    with demo("--hours", "8", "10", "--long-run-days", "15", "--keep") as terminal:
        terminal.wait_for(lambda: "Press Ctrl-C" in terminal.text, "the demo to finish")

        table = re.findall(
            r"(?m)^\d\d:00-\S+[ *]+(\d+) +(\d+) min +(\d+) +\S+ +(\d+) min +(\d+)", terminal.text
        )
        noon = at("2013-01-26T12:00-05:00")
        outage = (noon + 1.5 * HOUR, noon + 5.5 * HOUR)
        assert len(table) == 2
        for n, (final, waited, saw, delay, fixed_saw) in enumerate(map(int, row) for row in table):
            start = noon + (n - 4) * HOUR
            reads = [start + HOUR + timedelta(minutes=minutes) for minutes in (2880, waited, delay)]
            assert [final, saw, fixed_saw] == [rows_by(start, time, outage) for time in reads]
        repairs = re.findall(r"(?m)^(?:\d\d:00-\S+) +(\d+) +(-|\d) +(\d+) +(\d+)$", terminal.text)
        pairs = [(int(row[2]), int(row[0])) for row in table]
        assert any(saw < all_ for saw, all_ in pairs), "Choose hours that have a late row."
        assert repairs == [
            (str(saw), "1" if saw < all_ else "-", str(all_), str(all_)) for saw, all_ in pairs
        ]
        assert f"total, {sum(all_ for _, all_ in pairs)}, equals the truth" in terminal.text
        assert "Best fixed delay, in hindsight" in terminal.text
        assert "INJECTED OUTAGE" in terminal.text

        url = re.search(r"(http://127.0.0.1:\d+)/plugin/watermarks", terminal.text)[1]
        api = AirflowApi(url, "admin", re.search(r"password (\w+)", terminal.text)[1])
        assert [run["state"] for run in api.runs("hourly_flights")] == ["success"] * 2 + ["running"]

        processes = terminal.descendants()
        listening = [c.laddr.ip for p in processes for c in sockets(p) if c.status == psutil.CONN_LISTEN]
        assert set(listening) == {"127.0.0.1"}
        terminal.press_ctrl_c()

        assert terminal.process.wait(120) == 0
        assert not list(filter(is_running, processes))
        assert not list((tmp_path / "tmp").glob("watermark-demo-*"))


def sockets(process):
    try:
        return process.net_connections("tcp")
    except psutil.NoSuchProcess:
        return []


@pytest.mark.daemons
def test_ctrl_c_while_airflow_starts_leaves_no_process(demo, tmp_path):
    with demo() as terminal:
        terminal.wait_for(lambda: list(tmp_path.glob("tmp/*/airflow/daemons/triggerer.log")), "the daemons")
        processes = terminal.descendants()
        assert len(processes) >= 3

        terminal.press_ctrl_c()

        assert terminal.process.wait(120) == 130
        assert wait_until(lambda: not any(map(is_running, processes)), "every process to end", timeout=30)
        assert "Traceback" not in terminal.text


@pytest.mark.parametrize("day", ["2014-01-01", "03/08/2013"])
def test_a_day_outside_the_data_is_refused(demo, day):
    with demo("--day", day) as terminal:
        assert terminal.process.wait(120) == 2
        assert f"'{day}' is not a day from 2013-01-01 to 2013-12-30" in terminal.text
