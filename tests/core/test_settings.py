import pytest

from airflow_watermark.exceptions import ConfigurationError
from airflow_watermark.model.times import HOUR, iso
from airflow_watermark.store.misspellings import setting_warnings
from airflow_watermark.store.settings import (
    Settings,
    as_properties,
    missing_settings,
    parse_reader_settings,
    parse_settings,
    shown_defaults,
)


def parse(**settings):
    return parse_settings({f"watermark.{key.replace('_', '-')}": value for key, value in settings.items()})


@pytest.mark.parametrize("granularity", ["1 h", "60min", "PT1H", "hourly"])
def test_settings_as_people_type_them(granularity):
    typed = parse(policy=" MIN ", granularity=granularity, paused="No", percentile="1%", idle_timeout="OFF")
    assert typed == Settings(granularity=HOUR)


@pytest.mark.parametrize("goal", ["99.9%", " 99.9 % ", "99.9", "0.999"])
def test_a_goal_selects_auto(goal):
    settings = parse(completeness=goal, idle_timeout="off")
    assert (settings.policy, settings.late_budget) == ("auto", 0.001)
    assert settings == parse(policy="auto")


@pytest.mark.parametrize(
    "goal", ["high", "100%", "1", "0.1%", "0.999%", "-99%", "99,9%", "nan", "99.99999999999"]
)
def test_a_goal_that_cannot_be_read(goal):
    with pytest.raises(ConfigurationError, match=r"watermark\.completeness .* such as 99\.9%"):
        parse(completeness=goal)


@pytest.mark.parametrize(("key", "value"), [("policy", "min"), ("delay", "10min"), ("idle-timeout", "1h")])
def test_a_goal_conflicts_with_other_policies_and_their_knobs(key, value):
    with pytest.raises(ConfigurationError, match=f"'99%' conflicts with watermark.{key} '{value}'"):
        parse(completeness="99%", **{key: value})


@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("watermark.granularty", "granularity"),
        ("watermark.source_column", "source-column"),
        ("Watermark.Paused", "paused"),
        ("watermark.delay ", "delay"),
        ("watermarks.policy", "policy"),
    ],
)
def test_a_misspelt_key_is_reported_with_the_nearest(typed, nearest):
    with pytest.raises(ConfigurationError, match=f"{typed!r} is not a setting.*'watermark.{nearest}'"):
        parse_settings({typed: "1"})


def test_other_systems_keys_and_later_state_are_not_misspellings():
    keys = ("watermark.table", "watermark.base", "watermark.state.new", "flink.watermark.eu")
    assert parse_settings(dict.fromkeys(keys, "1")) == Settings()
    assert parse(read_from="property:watermark.mine:ms", mine="1").read_from


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("granularity", "7min"),
        ("granularity", "30s"),
        ("granularity", "2d"),
        ("policy", "os.system"),
        ("window_commits", "0"),
        ("window_commits", "1,000"),
        ("percentile", "99"),
        ("percentile", "nan"),
        ("delay", "15"),
        ("idle_timeout", "0"),
        ("paused", ""),
        ("expected_sources", "eu"),
        ("retired_sources", "eu; us"),
        ("retired_sources", "0..99999"),
        ("retired_sources", "['eu']"),
    ],
)
def test_bad_values_are_quoted(name, value):
    with pytest.raises(ConfigurationError) as raised:
        parse(**{name: value})
    assert name.replace("_", "-") in str(raised.value)
    assert repr(value) in str(raised.value)


@pytest.mark.parametrize(
    ("typed", "names"),
    [
        ("eu, us,", {"eu", "us"}),
        ("0..2", {"0", "1", "2"}),
        ("s-08..s-10", {"s-08", "s-09", "s-10"}),
        ("shard-9..11", {"shard-9", "shard-10", "shard-11"}),
        ('["a,b", 7]', {"a,b", "7"}),
    ],
)
def test_source_lists(typed, names):
    assert parse(retired_sources=typed).retired_sources == names


def test_valid_from_is_in_the_zone_of_the_boundaries():
    assert iso(parse(valid_from="2026-03-01", timezone="Asia/Tokyo").valid_from) == "2026-02-28T15:00:00Z"


def test_supplied_settings_are_compared_by_meaning():
    table = {"watermark.granularity": "hourly"}
    supplied = {"granularity": "60min", "source-column": "p", "expected_sources": range(2), "delay": None}
    assert missing_settings(table, as_properties(supplied)) == {
        "watermark.source-column": "p",
        "watermark.expected-sources": '["0", "1"]',
    }


def test_a_reader_parses_only_what_it_acts_on():
    acted_on = {"watermark.granularity": "1d", "watermark.store": "Ledger", "watermark.paused": "true"}
    newer = {"watermark.policy": "new", "watermark.new": "1", "watermark.delay": "auto"}
    assert parse_reader_settings(acted_on | newer | {"watermark.mode": " New"}) == Settings(
        granularity=24 * HOUR, store="ledger", paused=True, mode="new", policy="new"
    )


@pytest.mark.parametrize("name", ["granularity", "timezone", "valid-from", "paused", "read-from", "store"])
def test_a_reader_never_guesses_at_what_it_acts_on(name):
    with pytest.raises(ConfigurationError, match=name):
        parse_reader_settings({f"watermark.{name}": "new"})


def test_the_defaults_that_matter_depend_on_the_other_settings():
    assert shown_defaults(parse(mode="propagated")) == {
        "watermark.granularity": "1 h",
        "watermark.timezone": "UTC",
    }
    assert shown_defaults(parse(read_from="amoro")) == {}
    assert "watermark.percentile" in shown_defaults(parse(policy="percentile")).keys() - shown_defaults(
        parse()
    )


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("watermark_source_column", "source-column"),
        ("watermak.source-column", "source-column"),
        ("watermarkSourceColumn", "source-column"),
        ("WATERMARK-DELAY", "delay"),
        ("water.mark.paused", "paused"),
        ("watremark.idle-timout", "idle-timeout"),
        ("airflow.watermark.policy", "policy"),
        ("expected_sources", "expected-sources"),
        ("'watermark.delay'", "delay"),
        ("\ufeffwatermark.delay", "delay"),
        ("watermark.pasued", "paused"),
    ],
)
def test_a_near_miss_of_a_key_is_a_warning(key, meant):
    (warning,) = setting_warnings({key: "1"})
    assert repr(key) in warning
    assert f"Did you mean 'watermark.{meant}'?" in warning


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("0-7", "the range '0..7'"),
        ("eu, shard-0-7", "the range 'shard-0..7'"),
        ("s00 to s15", "the range 's00..15'"),
        ("0...7", "the range '0..7'"),
        ("1\u201312", "the range '1..12'"),
        ("eu us", "the list 'eu, us'"),
        ("none", "to remove the setting"),
    ],
)
def test_a_near_miss_of_a_list_is_a_warning(typed, meant):
    (warning,) = setting_warnings({"watermark.expected-sources": typed})
    assert f"Did you mean {meant}?" in warning


def test_a_duration_that_looks_like_months_is_a_warning():
    (warning,) = setting_warnings(
        {"watermark.tag-retention": "6M", "watermark.delay": "PT6M", "watermark.source-column": "6M"}
    )
    assert "tag-retention '6M' is read as minutes" in warning


def test_other_properties_and_real_names_are_no_warning():
    keys = ("flink.watermark.eu", "completionWatermark", "watermark.table", "watermark.state.new", "mode")
    keys += (
        "timezone",
        "write.delete.mode",
        "schema.watermark.0.rowtime",
        "watermark",
        "watermark_id",
        "x" * 9999,
    )
    assert setting_warnings(dict.fromkeys(keys, "1")) == ()
    assert (
        setting_warnings({"watermark.read-from": "property:watermark.mine:ms", "watermark.mine": "1"}) == ()
    )
    for names in ('["0-7"]', "us-east-1, 2026-03, db1:5432", "New York, Paris", "0..7", "a;b"):
        assert setting_warnings({"watermark.expected-sources": names}) == ()
