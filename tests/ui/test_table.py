import json
import re
import subprocess
from collections import Counter
from html import escape
from html.parser import HTMLParser

import pyarrow as pa
import pytest
from pyiceberg.io.pyarrow import PyArrowFileIO

from airflow_watermark.cli.main import main
from airflow_watermark.hooks.iceberg import IcebergWatermarkHook
from airflow_watermark.model.tables import IcebergTable, PaimonTable, ref_id
from airflow_watermark.store.ledger.location import default_file, open_ledger
from airflow_watermark.store.ledger.records import save_records
from tests.support.lake import at, clock

ORDERS = IcebergTable("lake.orders")


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(html)
    return found


def marks(html):
    return Counter(found["class"].split()[1] for tag, found in elements(html) if tag == "path")


def paths(html, kind):
    """The numbers in each path of one kind."""
    found = (each["d"] for _, each in elements(html) if each.get("class") == f"mark {kind}")
    return [[float(number) for number in re.findall(r"[-\d.]+", path)] for path in found]


def strip(detail):
    return {p["start"][11:16]: p["state"] for p in detail["partitions"] if p["start"] >= "2026-03-01T07"}


@pytest.fixture
def opened(monkeypatch):
    """The files that have been opened."""
    files, new_input = [], PyArrowFileIO.new_input
    monkeypatch.setattr(
        PyArrowFileIO, "new_input", lambda io, path: files.append(path) or new_input(io, path)
    )
    return files


def test_late_rows_come_from_the_ledger_and_no_manifest_or_data_file_is_opened(site, lake, opened):
    lake.create()
    lake.append("07:10", "10:40", committed="10:45")
    site.publish(lake, "10:46")
    lake.append("11:05", committed="11:10")
    site.publish(lake, "11:11")
    lake.append("08:20", "11:20", committed="11:25")
    site.publish(lake, "11:26")
    site.wait(ORDERS)
    opened.clear()

    detail = site.detail(ORDERS)

    assert strip(detail) == {
        "07:00": "ready",
        "08:00": "ready",
        "09:00": "ready",
        "10:00": "ready",
        "11:00": "open",
        "12:00": "open",
    }
    assert [p["start"][11:16] for p in detail["partitions"] if p["late_rows"]] == ["08:00"]
    assert [commit["min_event_time"][11:16] for commit in detail["commits"]] == ["07:10", "11:05", "08:20"]
    assert [step["watermark"][11:16] for step in detail["watermarks"]] == ["07:00", "11:00"]
    assert marks(site.html(ORDERS)) == {"commit": 3, "late": 1, "watermark": 1, "target": 1, "clock": 1}
    assert opened and all(path.endswith(".metadata.json") for path in opened)


def test_the_laggard_is_marked_and_settings_show_their_defaults(site, lake):
    lake.create(source_column="shard", granularity="30min")
    lake.append(("eu", "09:40"), ("us", "09:45"), committed="09:50")
    lake.append(("us", "11:55"), committed="11:58")
    site.publish(lake, "12:00")

    detail = site.detail(ORDERS)

    assert [(s["name"], s["progress"][11:16], s["slowest"]) for s in detail["sources"]] == [
        ("eu", "09:40", True),
        ("us", "11:55", False),
    ]
    settings = {setting["name"]: (setting["value"], setting["is_default"]) for setting in detail["settings"]}
    assert settings["watermark.granularity"] == ("30min", False)
    assert settings["watermark.policy"] == ("min", True)
    assert (strip(detail)["09:00"], strip(detail)["09:30"]) == ("ready", "open")

    save_records(open_ledger(default_file()).database, {}, {}, [str(lake.load().metadata.table_uuid)])
    site.wait(ORDERS)
    assert [source["name"] for source in site.detail(ORDERS)["sources"]] == ["eu", "us"]


def test_markup_stays_text(site, lake):
    markup = '"><b id="injected">x</b>'
    name = "lake.<i>orders"
    lake.create(name, source_column="shard", retired_sources="<b>old</b>")
    lake.append("08:10", name=name, shard=markup, committed="08:15")
    site.publish(lake, "12:00", name)
    site.wait(ref := IcebergTable(name), run_id=markup)

    for html in (site.html(ref), site.html(), site.html(q=markup), site.html(dag_id=markup)):
        assert not any(found.get("id") == "injected" for _, found in elements(html))
        assert "<i>orders" not in html and "<b>old" not in html
    assert escape(markup, quote=False).replace('"', "&#34;") in site.html(ref)


def test_daily_partitions_follow_the_zone_and_begin_at_valid_from(site, lake):
    lake.create(granularity="1d", timezone="Asia/Kolkata", valid_from="2026-02-27")
    lake.append("10:00", committed="10:05")
    site.publish(lake, "12:00")
    assert [(p["start"], p["state"]) for p in site.detail(ORDERS)["partitions"]] == [
        ("2026-02-26T18:30:00Z", "ready"),
        ("2026-02-27T18:30:00Z", "ready"),
        ("2026-02-28T18:30:00Z", "open"),
    ]


@pytest.mark.parametrize(
    "time", ["1970-01-01T00:00", "2013-06-01T00:00", "9000-01-01T00:00", "0001-01-01T00:00"]
)
def test_wild_event_times_are_drawn_within_the_chart(site, lake, time):
    lake.create(schema=pa.schema([("ts", pa.timestamp("us", "UTC"))]))
    with clock("11:00"):
        lake.load().append(pa.table({"ts": pa.array([at(time)], pa.timestamp("us", "UTC"))}))
    site.publish(lake, "12:00")
    site.wait(ORDERS)
    html = site.html(ORDERS)
    assert marks(html)["commit"] == 1
    assert 2 <= html.count('class="tick') <= 20
    assert all(-5 <= position <= 105 for path in paths(html, "commit") for position in path)


@pytest.mark.parametrize("stray", [["1970-01-01T00:00"], ["1970-01-01T00:00", "10:35"], ["2013-06-01T00:00"]])
def test_a_stray_row_is_cut_off_with_an_arrow_and_flattens_nothing(site, lake, stray):
    lake.create()
    lake.append("09:00", "09:30", committed="09:35")
    site.publish(lake, "09:40")
    lake.append(*stray, committed="10:40")
    lake.append("11:00", "11:30", committed="11:35")
    site.publish(lake, "11:36")
    site.wait(ORDERS)
    html = site.html(ORDERS)
    first, _, last = (foot - top for _, foot, top in paths(html, "commit"))
    assert min(first, last) > 10
    assert html.count('class="cut late"') == 1 and "Goes beyond the chart" in html


def test_partitions_are_named_in_the_tables_zone(site, lake):
    lake.create(granularity="1d", timezone="Asia/Tokyo")
    lake.append("10:00", committed="10:05")
    site.publish(lake, "10:10")
    lake.append("2026-02-24T03:00+09:00", committed="11:00")
    site.publish(lake, "11:01")
    html = site.html(ORDERS)
    assert ">2026-02-24</a> (1)" in html and "in Asia/Tokyo" in html
    assert "UTC" not in html + site.html() and "2026-03-01 00:00 +09:00" in site.html()


def test_a_paimon_table_draws_its_snapshots(site, paimon):
    paimon.commit("09:59:59.999", committed="10:05")
    paimon.commit(None, committed="10:30")
    paimon.commit("11:29:59.999", committed="11:50")
    site.wait(ref := PaimonTable("lake.orders"))

    detail = site.detail(ref)

    assert [step["watermark"][11:] for step in detail["watermarks"]] == ["10:00:00Z", "11:30:00Z"]
    assert (strip(detail)["10:00"], strip(detail)["11:00"]) == ("ready", "open")
    assert marks(site.html(ref))["watermark"] == 1


def test_another_systems_watermark(site, lake):
    lake.create(event_time_column=None)
    for time in ("10:05", "09:40", "11:15"):
        summary = {"kafka.connect.valid-through-ts": f"2026-03-01T{time}Z"}
        lake.append("09:00", summary=summary, committed="11:20")
    site.wait(ref := IcebergTable("lake.orders", read_from="kafka-connect"))

    detail = site.detail(ref)

    assert (detail["watermark"], detail["options"]) == (
        "2026-03-01T11:15:00Z",
        {"read_from": "kafka-connect"},
    )
    assert [step["watermark"][11:16] for step in detail["watermarks"]] == ["10:05", "11:15"]
    assert "late rows are not known" in site.html(ref)


def test_late_rows_are_listed_however_old_and_any_range_tells_what_the_command_does(site, lake, capsys):
    lake.create(timezone="Asia/Kolkata")
    lake.append("2026-02-20T05:10+05:30", "11:40", committed="11:45")
    site.publish(lake, "11:46")
    lake.append("11:50", committed="11:55")
    site.publish(lake, "11:56")
    lake.append(*["2026-02-20T05:20+05:30"] * 3, committed="12:00")
    site.publish(lake, "12:01")
    day = {"start": "2026-02-20", "end": "2026-02-21"}

    assert ">2026-02-20 05:00</a> (3)" in site.html(ORDERS)
    main(["partitions", "lake.orders", "--start", day["start"], "--end", day["end"], "--json"])
    told, shown = json.loads(capsys.readouterr().out), site.detail(ORDERS, **day)["partitions"]
    assert len(shown) == 24 and [{key: p[key] for key in told[0]} for p in shown] == told
    assert [p["rows"] for p in site.detail(ORDERS, **day, only="late")["partitions"]] == [4]
    assert site.detail(ORDERS, partition="2026-02-20 05:59")["partition"] == shown[5]
    main(["late", "lake.orders"])
    assert "2026-02-20 05:00 +05:30" in capsys.readouterr().out

    html = site.html(ORDERS, **day)
    assert html.count('badge good">Ready') == 1 and html.count("before the table's first watermark") == 4


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ({"start": "<b>yesterday"}, "is not a date"),
        ({"start": "2026-03-02", "end": "2026-03-01"}, "is not before"),
        ({"start": "1971-01-01"}, "Ask for fewer"),
        ({"partition": "noon"}, "is not a date"),
        ({"partition": "9999-12-31T23:59"}, "9999"),
        ({"end": "0001-01-01"}, "end"),
    ],
)
def test_a_bad_range_is_named_and_the_rest_is_shown(site, lake, query, words):
    lake.create()
    site.publish(lake, "12:00")
    html = site.html(ORDERS, **query)
    assert words in re.search('role="alert">(.*)', html)[1] and "<b>yesterday" not in html
    assert html.count('id="at-') == 24
    refused = site.client.get(f"/api/tables/{ref_id(ORDERS)}", params=query)
    assert refused.status_code == 422 and words in refused.json()["detail"]


def test_every_stalled_source_is_marked_and_a_blank_name_is_told(site, lake):
    lake.create(source_column="shard")
    lake.append(("", "09:40"), ("eu", "09:45"), ("us", "09:45"), committed="09:50")
    site.publish(lake, "09:51")
    lake.append(("us", "11:55"), committed="11:58")
    site.publish(lake, "12:00")
    sources = site.detail(ORDERS)["sources"]
    assert [(source["name"], source["stalled"]) for source in sources] == [
        ("", True),
        ("eu", True),
        ("us", False),
    ]
    assert site.html(ORDERS).count(">stalled<") == 2 and "a blank name" in site.html(ORDERS)


@pytest.mark.parametrize("name", ["lake.orders", "lake.o'$(echo x); `y` \"&<b>", "-lake.orders"])
def test_a_remedys_command_can_be_pasted_into_a_shell(site, lake, name):
    def paste(purpose):
        (text,) = [each["text"] for each in site.detail(ref)["commands"] if purpose in each["purpose"]]
        script = f"""airflow-watermark() {{ printf '%s\\0' "$@"; }}; {text}"""
        assert main(subprocess.check_output(["bash", "-c", script], text=True).split("\0")[:-1]) == 0

    ref = IcebergTable(name)
    lake.catalog.create_namespace("-lake")
    lake.create(name, source_column="shard", retired_sources="old")
    lake.append(("-it's", "09:40"), ("us", "09:45"), name=name, committed="09:50")
    site.publish(lake, "09:51", name)
    lake.append(("us", "11:55"), name=name, committed="11:58")
    site.publish(lake, "12:00", name)
    IcebergWatermarkHook().begin_backfill(name, at("07:00"), at("08:00"))

    for purpose in ("See more", "backfill", "stalled sources"):
        paste(purpose)
    lake.set(name, paused="true")
    paste("repair is done")

    site.publish(lake, "12:06", name)
    detail = site.detail(ref)
    assert (detail["watermark"], detail["backfills"]) == ("2026-03-01T11:00:00Z", [])
    assert lake.load(name).properties["watermark.retired-sources"] == "-it's,old"
