"""The manual's links lead somewhere, it names all that is public, and its examples run on real tables."""

import io
import json
import re
import shlex
import sqlite3
from contextlib import closing, suppress
from datetime import timedelta
from itertools import product
from pathlib import Path

import pyarrow as pa
import pytest
from airflow.sdk import DAG, task
from airflow.sdk.exceptions import TaskDeferred
from pyiceberg.types import LongType

from airflow_watermark import operators
from airflow_watermark.cli.main import COMMANDS, main
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.store.settings import SETTING_KEYS
from tests.support.kafka import MockCluster, Topic, connection
from tests.support.lake import SCHEMA, at, clock, rows
from tests.support.paimon_data import PaimonRows
from tests.support.tasks import context

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NOW = "11:20"
#: The commands whose answer, for tables as small as these, is no.
ANSWERS_NO = ("backtest ", "--check")


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def examples(page):
    """Python and YAML blocks, and each line of a shell block that runs our command."""
    for language, source in re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.S | re.M):
        if language in ("python", "yaml"):
            yield language, source
        elif language == "sh":
            lines = re.findall(r"^airflow-watermark (.*)", source.replace("\\\n", ""), re.M)
            yield from ((language, line) for line in lines)


def test_every_link_leads_somewhere():
    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_every_page_that_the_code_names_exists():
    folders = ("airflow_watermark", "benchmarks", "dags", "demo", "mk", "tests")
    files = [file for name in folders for file in (ROOT / name).rglob("*") if file.suffix in (".py", ".mk")]
    named = {page for file in files for page in re.findall(r"docs/[\w-]+\.md", file.read_text())}
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_readme_lists_every_page():
    manual = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in manual] == []


def test_every_setting_is_documented():
    text = (ROOT / "docs/settings.md").read_text()
    assert [key for key in SETTING_KEYS if f"`{key.removeprefix('watermark.')}`" not in text] == []


def test_every_operator_and_hook_method_is_documented():
    ours = [cls for cls in IcebergWatermarkHook.__mro__ if cls.__module__.startswith("airflow_watermark")]
    methods = [name for cls in ours for name, value in vars(cls).items() if callable(value)]
    words = re.findall(r"`(\w+)", (ROOT / "docs/python.md").read_text())
    assert [name for name in (*operators.__all__, *methods) if name[0] != "_" and name not in words] == []


def test_every_option_and_make_target_that_is_named_exists(capsys):
    for name in COMMANDS:
        with suppress(SystemExit):
            main([name, "--help"])
    options = re.findall(r"--[\w-]+", capsys.readouterr().out)
    makefiles = "".join(file.read_text() for file in (ROOT / "Makefile", *ROOT.glob("mk/*.mk")))
    targets = re.findall(r"^([\w-]+):", makefiles, re.M)
    text = "".join(page.read_text() for page in PAGES)
    inline = " ".join(
        re.findall(r"`(?!python -m)([^`]*)`|`[^`]*`", re.sub(r"```.*?```", "", text, flags=re.S))
    )
    assert set(re.findall(r"--[a-z][\w-]*", inline)) - set(options) == set()
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.M)) - set(targets) == set()


@pytest.fixture
def tables(page, lake, paimon, delta, ledger_file, supervisor, tmp_path, monkeypatch):
    """Those that the page's examples name. The Iceberg `lake.orders` is released through 11:00."""
    text, bare = str(list(examples(page))), {"event_time_column": None, "window_commits": None}
    lake.create(window_commits=None, completeness="99.9%")
    orders = [lake, *([PaimonRows(paimon)] if "Paimon" in text else [])]
    orders += [delta.create(SCHEMA, committed="07:00")] if "s3://" in text else []
    for table, time in product(orders, ("07:59", "10:10", "11:10")):
        table.append(time, committed=time)
    for name in set(re.findall(r"lake\.\w+", text)) - {"lake.orders"}:
        data = pa.table({"dt": ["2026-03-01"], "hr": [9]}) if name == "lake.clicks" else rows("09:10")
        with clock("10:00"):
            lake.create(name, data.schema, **bare).append(data)
    with closing(sqlite3.connect(source := tmp_path / "payments.db")) as database:
        database.execute("CREATE TABLE payments (paid_at)")
    monkeypatch.setenv("AIRFLOW_CONN_PAYMENTS_DB", json.dumps({"conn_type": "sqlite", "host": str(source)}))
    with clock("11:15"):
        IcebergWatermarkHook().reset_watermark("lake.orders", at("11:00"))
        IcebergWatermarkHook().publish_watermark("lake.orders")
    monkeypatch.chdir(tmp_path)
    cluster = MockCluster(brokers=1) if "kafka" in text else None
    if cluster:
        Topic(cluster, "orders")
        monkeypatch.setenv("AIRFLOW_CONN_KAFKA_DEFAULT", connection(cluster.servers))
        with lake.load().update_schema() as update:
            update.add_column("kafka_partition", LongType()).add_column("kafka_offset", LongType())
    yield {
        "s3://bucket/lake": str(delta.directory.parent),
        "postgresql://watermark_publisher@db.example.com/watermarks": f"sqlite:///{tmp_path}/copy.db",
    }


def readers_own():
    """What the examples leave to their reader."""
    times = [at("08:00") + timedelta(minutes=10 * n) for n in range(18)]
    tasks = ("process", "load", "merge", "overwrite_day", "rebuild", "rollup")
    return {
        "__name__": "example",
        **{name: task(task_id=name)(lambda partition=None: None) for name in tasks},
        "notify": print,
        "rows": pa.table({"event_time": times, "arrival_time": times, "source": ["a"] * len(times)}),
        "new_rows": rows("11:15"),
    }


def run_python(source, names, monkeypatch):
    """Also runs each task of ours that it defines, and hands results on as XCom would."""
    dags, enter = [], DAG.__enter__
    with monkeypatch.context() as patch:
        patch.setattr(DAG, "__enter__", lambda dag: dags.append(dag) or enter(dag))
        with DAG("example"):
            exec(source, names)
    results = {}
    for each in (each for dag in dags if not dag.dag_id.endswith("__relay") for each in dag.tasks):
        if type(each).__module__.startswith(("airflow_watermark.operators", "airflow_watermark.sensors")):
            if hasattr(each, "inputs"):
                each.inputs = results[each.inputs.operator.task_id]
            with suppress(TaskDeferred):
                results[each.task_id] = each.execute(context(dag=each.dag))


@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=lambda page: page.stem)
def test_the_examples_run(page, tables, monkeypatch, capsys):
    names = readers_own()
    for language, source in examples(page):
        assert "://" not in re.sub("|".join(tables), "", source), "It would reach another machine."
        for shown, real in tables.items():
            source = source.replace(shown, real)
        with clock(NOW):
            if language == "python":
                run_python(source, names, monkeypatch)
            elif language == "yaml":
                Path("watermarks.yaml").write_text(source)
            else:
                monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
                code = main(shlex.split(source, comments=True))
                assert code == any(each in source for each in ANSWERS_NO), (source, *capsys.readouterr())
