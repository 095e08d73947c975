import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.tools.settings_file import MAX_BYTES, read_settings_file, settings_yaml

FILE = """\
namespaces:
  lake:
    completeness: 99.9%
tables:
  lake.orders:
    event-time-column: no
    timezone: +05:30
  lake.payments:
    event-time-column: paid_at
    completeness: 99.99%
"""
MEANT = {
    "lake.orders": {"event-time-column": "no", "timezone": "+05:30", "completeness": "99.9%"},
    "lake.payments": {"event-time-column": "paid_at", "completeness": "99.99%"},
}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / "w.yaml"

    def read(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return {
            table: {key.removeprefix("watermark."): value for key, value in entry.settings.items()}
            for table, entry in read_settings_file(path).items()
        }

    return read


@pytest.mark.parametrize(
    "saved",
    [
        FILE,
        FILE.encode("utf-8-sig"),
        FILE.replace("\n", "\r\n").encode("utf-16"),
        FILE.replace("\n", "  \r\n\r\n"),
        "---\n# Ours\n" + FILE.rstrip(),
        FILE.replace("tables", "Tables").replace("event-time-column", "Event_Time_Column"),
        FILE.replace("completeness", "watermark.completeness"),
    ],
)
def test_it_reads_the_same_however_it_was_saved(read, saved):
    assert read(saved) == MEANT


def test_aliases_merges_and_lists(read):
    assert read(
        "tables:\n"
        "  a.b: &usual {source-column: shard, expected-sources: [eu, s-0..3]}\n"
        "  a.c: *usual\n"
        "  a.d: {<<: *usual, expected-sources: ['x,y']}\n"
    ) == {
        "a.b": {"source-column": "shard", "expected-sources": "eu, s-0..3"},
        "a.c": {"source-column": "shard", "expected-sources": "eu, s-0..3"},
        "a.d": {"source-column": "shard", "expected-sources": '["x,y"]'},
    }


def test_a_relative_path_starts_from_the_file(tmp_path):
    (tmp_path / "w.yaml").write_text("namespaces: {./d/: {delay: 1h}}\ntables: {./d/orders/: }")
    assert read_settings_file(tmp_path / "w.yaml")[f"{tmp_path}/d/orders"].settings == {
        "watermark.delay": "1h"
    }


MISTAKES = {
    "line 11: 'Completeness' repeats line 10": FILE + "    Completeness: 99%\n",
    "line 11: 'lake.orders' repeats line 5": FILE + "  lake.orders:\n",
    "line 3: 'file:///d/t/' repeats line 2": "tables:\n  /d/t:\n  file:///d/t/:\n",
    "line 11: 'tables' repeats line 4": FILE + "tables:\n",
    "line 11: 'granularty' is not a setting. The nearest is 'granularity'": FILE + "    granularty: 1h\n",
    "line 11: watermark.delay 'soon'": FILE + "    delay: soon\n",
    "line 11: 'delay' has no value": FILE + "    delay:\n",
    "line 11: One value belongs here": FILE + "    delay: [1h]\n",
    "line 11: This is not YAML .* indent with spaces": FILE + "\tdelay: 1h\n",
    "line 11: This is not YAML .* quote": FILE + "    event-time-format: %Y\n",
    "line 11: This is not YAML .* one document": FILE + "---\n" + FILE,
    "line 11: The tag '!env'": FILE + "    source-column: !env SHARD\n",
    "line 11: This is not text .* UTF-8": (FILE + "    source-column: région\n").encode("cp1252"),
    "line 11: Table 'orders' is not a full name": FILE + "  orders:\n",
    "line 11: 'lake.more' is not known": FILE + "lake.more:\n",
    "line 2: No table of namespace 'Lake'": FILE.replace("lake:", "Lake:"),
    "line 2: Found a list": "tables:\n  - lake.orders\n",
    "lists no table": "# Nothing yet\n",
    "over the limit of 4,000,000 bytes": FILE + "#" * MAX_BYTES,
    "nested over 10 deep": "[\n" * 1_000_000,
    "merged over 10 deep": "tables:\n  a.b: &a {<<: *a}\n",
    "aliases and namespaces written out": f"tables:\n  a.b: &a {{source-column: {'x' * 1999}}}\n"
    + "".join(f"  a.t{n}: *a\n" for n in range(2001)),
}


@pytest.mark.parametrize("said", MISTAKES)
def test_a_mistake_is_named_with_its_line(read, said):
    with pytest.raises(ConfigurationError, match=said):
        read(MISTAKES[said])


def test_what_most_tables_share_is_written_once(read):
    tables = {**MEANT, "lake.refunds": MEANT["lake.orders"]}
    assert settings_yaml(tables).startswith("namespaces:\n  lake:\n    completeness: 99.9%\ntables:\n")
    assert read(settings_yaml(tables)) == tables


_TEXT = st.text("ab1 :#-%*&!'\"[{,\n\t\0\x85é\u2028\ufeff😀", min_size=1, max_size=8).map(str.strip).filter(
    bool
) | st.sampled_from(["no", "~", "<<", "010"])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.dictionaries(
        st.sampled_from(
            ["a.b", "a.c", "a.d", "1.10", "a.b.c", "/d/t", "/t", "/u", "s3://b/t: x", "s3://b/u"]
        ),
        st.dictionaries(st.sampled_from(["source-column", "summary-min-key"]), _TEXT | st.just("same")),
        min_size=1,
    )
)
def test_whatever_is_written_reads_back(read, tables):
    assert read(settings_yaml(tables)) == tables
