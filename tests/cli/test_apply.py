"""`apply` and `export`."""

import json
import os
import pty
import subprocess
import sys

import pytest

from airflow_watermark.formats.iceberg.store import PropertyStore
from airflow_watermark.runtime.binding import VARIABLE, BindingStore
from tests.support.users import run

FILE = """\
namespaces:
  lake:
    completeness: 99.9%
tables:
  lake.orders:
    event-time-column: ts
    source-column: shard
  lake.payments:
    event-time-column: ts
    completeness: 99.99%
"""
ORDERS = {"event-time-column": "ts", "source-column": "shard", "completeness": "99.9%"}
PAYMENTS = {"event-time-column": "ts", "completeness": "99.99%"}


@pytest.fixture
def file(tmp_path, lake, ledger_file):
    lake.create(event_time_column=None, window_commits=None)
    lake.create("lake.payments", window_commits=3)
    (path := tmp_path / "watermarks.yaml").write_text(FILE)
    return path


def stored(lake):
    return [
        {key.removeprefix("watermark."): value for key, value in lake.load(name).properties.items()}
        for name in ("lake.orders", "lake.payments")
    ]


def test_it_shows_the_difference_and_asks(cli, lake, file):
    before = stored(lake)
    checked = cli("apply", file, "--check")
    assert checked.code == 1
    assert "lake.payments\n  + completeness: 99.99%\n  - window-commits: 3\n" in checked.out
    assert (cli("apply", file, answer="n\n").code, stored(lake)) == (1, before)

    assert cli("apply", file, "--reason", "PR 12", answer="y\n").code == 0
    assert stored(lake) == [ORDERS, PAYMENTS]
    assert "PR 12" in cli("history", "lake.orders").out
    written = lake.metadata_location()
    assert (cli("apply", file, "--check").code, cli("apply", file).code) == (0, 0)
    assert lake.metadata_location() == written


def test_check_writes_nothing_at_all(cli, file, ledger_file):
    changes = cli("apply", file, "--check", "--json").json[1]["changes"]
    assert changes["watermark.window-commits"] == {"old": "3", "new": None}
    assert not ledger_file.exists()


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (
            "    source-column: shart\n",
            "line 11: lake.payments: watermark.source-column 'shart' is not a column",
        ),
        ("    delay: 1h\n", "line 10: lake.payments: watermark.completeness '99.99%' conflicts with"),
        ("    expected-sources: ~\n", "line 11: 'expected-sources' has no value"),
        ("    expected-sources: [eu, null]\n", "line 11: An item of this list has no value"),
        ("\xa0\xa0\xa0\xa0delay: 1h\n", "line 11: It is indented with no-break spaces"),
        ("  lake.nope:\n    event-time-column: ts\n", "line 11: lake.nope"),
    ],
)
def test_one_mistake_writes_nothing(cli, lake, file, more, said):
    before = stored(lake)
    file.write_text(FILE + more)
    ran = cli("apply", file, "--yes")
    assert (ran.code, stored(lake)) == (2, before)
    assert f"{file}, {said}" in ran.err


def test_what_operators_and_publishers_set_is_kept(cli, lake, hook, file):
    lake.append("10:20", name="lake.payments")
    lake.set("lake.payments", window_commits=1)
    hook.publish_watermark("lake.payments", settings={"granularity": "30min"})
    lake.set("lake.payments", paused="true", retired_sources="eu")
    assert cli("apply", file, "--yes").code == 0
    kept = {"granularity": "30min", "paused": "true", "retired-sources": "eu"}
    assert stored(lake)[1].items() >= (PAYMENTS | kept).items()
    assert stored(lake)[1]["finalized-through"].startswith("2026-03-01T10:00")
    assert cli("export", "--json").json["tables"]["lake.payments"] == PAYMENTS | {"granularity": "30min"}


def test_the_next_run_finishes_an_interrupted_one(cli, lake, file, monkeypatch):
    def commit(store, change, token, commit=PropertyStore.commit):
        if "watermark.source-column" in change.properties:
            raise ConnectionError("reset by peer")
        commit(store, change, token)

    with monkeypatch.context() as patch:
        patch.setattr(PropertyStore, "commit", commit)
        ran = cli("apply", file, "--yes")
    assert (ran.code, "run the command again" in ran.out, stored(lake)) == (3, True, [{}, PAYMENTS])
    assert [each["applied"] for each in cli("apply", file, "--yes", "--json").json] == [True, False]
    assert stored(lake) == [ORDERS, PAYMENTS]


def test_the_next_run_tells_airflow_of_homes_that_it_missed(command, file, supervisor, monkeypatch):
    file.write_text("tables: {lake.orders: {event-time-column: ts, store: ledger}}")
    with monkeypatch.context() as patch:
        patch.setattr(BindingStore, "flush", lambda *_: None)
        command("apply", file, "--yes")
    assert (command("apply", file, "--check").code, supervisor.variables) == (0, {})
    assert command("apply", file).code == 0
    assert len(supervisor.state(VARIABLE)["homes"]) == 1


def test_every_format_and_home(table, tmp_path):
    path, flags = tmp_path / "w.yaml", table.writer.flags
    settings = {"event-time-column": "ts", "window-commits": "1", "store": table.home}
    table.set(event_time_column="ts", delay="5h")
    path.write_text(json.dumps({"tables": {table.name: settings}}))

    assert run("apply", path, "--yes", *flags)[0] == 0
    table.publish("11:20")
    assert table.goes("10:00")

    path.unlink()
    assert run("export", table.name, "--output", path, *flags) == (0, {"tables": {table.name: settings}})
    assert run("apply", path, "--check", *flags)[0] == 0


def test_paths_stand_beside_a_catalogs_tables(command, lake, delta, file, supervisor):
    delta.append("10:20")
    file.write_text(FILE + f"  ./{os.path.relpath(delta.path, file.parent)}:\n    event-time-column: ts\n")
    assert command("apply", file, "--yes").code == 0
    file.write_text(command("export", "--namespace", "lake", "--namespace", delta.directory.parent).out)
    ran = command("apply", file, "--check")
    assert (ran.code, ran.out) == (0, "3 tables checked: 0 to change.\n")


def test_two_names_of_one_table_are_an_error(cli, lake, file):
    lake.catalog.register_table("lake.again", lake.metadata_location())
    file.write_text(FILE + "  lake.again:\n    event-time-column: ts\n")
    assert "line 11: lake.again is the same table as lake.orders, on line 5" in cli("apply", file, "-y").err


def test_a_setting_that_only_the_tables_owner_can_remove_is_an_error(cli, file):
    cli("init", "lake.payments", "--store", "ledger", "--window-commits", "2")
    assert "watermark.window-commits is a property of the table" in cli("apply", file, "--yes").err


def test_export_writes_no_file_that_lacks_a_table(cli, file):
    ran = cli("export", "lake.payments", "lake.nope", "--output", file)
    assert (ran.code, "lake.nope" in ran.err, file.read_text()) == (2, True, FILE)


def test_progress_is_on_the_terminal_and_results_in_the_pipe(lake, file):
    ours, theirs = pty.openpty()
    words = ["apply", file, "--check", "--catalog", "iceberg_default", f"--option=uri={lake.options['uri']}"]
    env = {"TERM": "xterm", "AIRFLOW_HOME": str(file.parent), "PYICEBERG_HOME": str(file.parent)}
    with open(ours, "rb", 0) as terminal, open(theirs, "wb") as stderr:
        command = [sys.executable, "-m", "airflow_watermark.cli", *words]
        piped = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, env=env, text=True).stdout
        assert b"Checking tables" in terminal.read(4096)
    assert piped.endswith("2 tables checked: 2 to change.\n")
    assert "\x1b" not in piped
