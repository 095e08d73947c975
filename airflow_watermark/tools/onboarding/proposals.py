"""Proposes the settings of a table that has none, and stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from airflow_watermark.commits.beginning import earliest_row_by_bounds
from airflow_watermark.commits.columns import TimeColumn
from airflow_watermark.exceptions import ConfigurationError, UnavailableError, WatermarkError
from airflow_watermark.model.abilities import own_store
from airflow_watermark.model.commits import Kind
from airflow_watermark.model.log import Log
from airflow_watermark.model.times import DAY, HOUR, iso, show_time
from airflow_watermark.publish.configure import configure
from airflow_watermark.store.homes import LEDGER, STORE, TABLE
from airflow_watermark.store.settings import SETTINGS, as_properties, names_event_time_column, parse_settings
from airflow_watermark.store.state import is_state_key
from airflow_watermark.store.table import Table
from airflow_watermark.store.table_state import TableState, load_table_state
from airflow_watermark.tools.onboarding.candidates import TimeCandidate, names_event_time
from airflow_watermark.tools.onboarding.event_time import EventTimeChoice, choose_event_time
from airflow_watermark.tools.onboarding.kafka import find_kafka_columns
from airflow_watermark.tools.onboarding.readings import FORMAT, UNIT, ZONE, TimeReadings, find_readings
from airflow_watermark.tools.onboarding.sample import TableSample, take_sample
from airflow_watermark.tools.onboarding.sources import choose_source

_FEWEST_COMMITS = 3
#: Longer than an office's night.
_BATCH_PAUSE = 20 * HOUR
#: With more, it is left to the first publish to find where the data begins.
_MOST_FILES = 2000
_WHY = {UNIT: "only in this unit are its values near the commits", FORMAT: "every sampled value fits it"}
_DECLARE = "set mode=declared, and end its job with DeclareWatermarkOperator"
_ONLY_NAMED = "is named like an event time, but was not read as times that follow the commits"


class Outcome(StrEnum):
    PROPOSED = "proposed"
    SET_UP = "set up"
    ALREADY = "already set up"
    UNSURE = "unsure"
    BATCH = "batch"
    FAILED = "failed"


class ProposedSetting(NamedTuple):
    value: str
    reason: str


@dataclass(frozen=True)
class TableProposal:
    table: str
    outcome: Outcome
    reason: str = ""
    #: By the setting's name, without its prefix.
    settings: Mapping[str, ProposedSetting] = field(default_factory=dict)
    #: For a table that is left alone: each column that holds times, and how it behaves.
    candidates: Mapping[str, str] = field(default_factory=dict)
    identity: str = ""
    #: For a table with Kafka's offsets: the topics that its rows name, if they do.
    topics: Sequence[str] = ()

    @property
    def values(self) -> dict[str, str]:
        return {key: proposed.value for key, proposed in self.settings.items()}

    @property
    def lacks_topic(self) -> bool:
        """The topic is left to the user, as it needs a connection to Kafka."""
        return "kafka-offset-column" in self.settings


@dataclass(frozen=True, kw_only=True)
class OnboardOptions:
    completeness: str
    store: str | None = None
    #: Tried for times that have no zone.
    zone: str | None = None


def propose(table: Table, options: OnboardOptions) -> TableProposal:
    """It writes nothing."""
    with table.faults():
        state = load_table_state(table)
        if reason := _why_set_up(state) or _writers_watermark(state):
            return TableProposal(table.name, Outcome.ALREADY, reason)
        proposal = _from_sample(state, take_sample(state.log), options)
    if proposal.outcome is Outcome.PROPOSED:
        configure(table, proposal.values, dry_run=True)
    return proposal


def set_up(table: Table, proposal: TableProposal, options: OnboardOptions) -> TableProposal:
    def check(state: TableState) -> None:
        # The question may have stood open for long. An attempt whose answer was lost is no change.
        ours = as_properties(proposal.values).items() <= state.properties.items()
        moved = _names_ledger(state) and proposal.values["store"] != LEDGER
        if state.log.identity != proposal.identity or moved or (_why_set_up(state) and not ours):
            raise ConfigurationError("It has changed since it was looked at. Run the command again.")

    try:
        configure(table, proposal.values, check=check)
    except ConfigurationError:
        if options.store or proposal.values["store"] == LEDGER:
            raise
        # If the same checks pass without the write, then it was the write that was refused.
        configure(table, proposal.values, check=check, dry_run=True)
        refused = ProposedSetting(LEDGER, "the write to the table was refused")
        return set_up(table, replace(proposal, settings={**proposal.settings, "store": refused}), options)
    return replace(proposal, outcome=Outcome.SET_UP)


def _why_set_up(state: TableState) -> str:
    keys = sorted(key for key in state.properties.keys() - {STORE} if key in SETTINGS or is_state_key(key))
    if keys or names_event_time_column(state.properties):
        return f"it has {keys[0] if keys else 'a misspelt watermark.event-time-column'}"
    return ""


def _names_ledger(state: TableState) -> bool:
    return state.properties.get(STORE, "").strip().lower() == LEDGER


def _writers_watermark(state: TableState) -> str:
    reader = state.table.catalog.own_reader(state.table.ref)
    try:
        return "its writer keeps a watermark" if reader and reader.read(state.log).watermark else ""
    except UnavailableError:
        raise
    except WatermarkError:  # As when its writer sets none.
        return ""


def _from_sample(state: TableState, sample: TableSample, options: OnboardOptions) -> TableProposal:
    if why := _why_batch(sample):
        return TableProposal(state.name, Outcome.BATCH, why)
    readings = find_readings(sample, options.zone) if sample.commits else TimeReadings()
    named = [each.name for each in state.log.fields() if names_event_time(each.name)]
    if len(sample.commits) < _FEWEST_COMMITS:
        choice = EventTimeChoice(
            None, f"it shows {len(sample.commits)} of the {_FEWEST_COMMITS} commits with rows needed"
        )
    else:
        choice = choose_event_time(readings.candidates, readings.unreadable, named)
    if (event := choice.event) is None:
        ranked = sorted(readings.candidates, key=lambda candidate: candidate.trend.value)
        candidates = {each.name: each.describe() for each in ranked} | readings.unreadable
        listed = {column for name in candidates for column in (name, *name.split(","))}
        candidates |= {name: _ONLY_NAMED for name in named if sample.commits and name not in listed}
        return TableProposal(state.name, Outcome.UNSURE, choice.reason, candidates=candidates)

    settings = {"event-time-column": ProposedSetting(event.name, choice.reason)} | _reading(event)
    for arrival in choice.arrivals:
        # Both columns are read with one unit and one zone.
        if FORMAT not in arrival.reading and all(
            event.reading.get(k, v) == v for k, v in arrival.reading.items()
        ):
            reason = "it comes after the event time, and each commit has only fresh values"
            settings = (
                settings
                | {"arrival-column": ProposedSetting(arrival.name, reason)}
                | _reading(arrival)
                | _reading(event)
            )
            break
    if event.period == DAY:
        settings["granularity"] = ProposedSetting("1d", "a date says nothing of hours")
        if ZONE in settings and settings[ZONE].value != "UTC":
            settings["timezone"] = ProposedSetting(settings[ZONE].value, "partitions are that zone's days")
    time, kafka = readings.columns[event], find_kafka_columns(sample)
    if source := choose_source(sample, event, time.fields, kafka.partition if kafka else None):
        settings["source-column"] = ProposedSetting(*source)
    if kafka and kafka.offset:
        for part, column in kafka._asdict().items():
            if column:
                settings[f"kafka-{part}-column"] = ProposedSetting(
                    column.name, f"it has each row's Kafka {part}"
                )
    if begins := _beginning(state.log, sample, event, time):
        boundaries = parse_settings(as_properties({k: each.value for k, each in settings.items()})).boundaries
        reason = f"its rows begin at about {show_time(begins - begins % 60_000)}"
        settings["valid-from"] = ProposedSetting(iso(boundaries.after(begins)), reason)
    settings["completeness"] = ProposedSetting(options.completeness, "your goal")
    settings["store"] = _home(state, options)
    topics = sorted(map(str, sample.distinct(kafka.topic))) if kafka and kafka.topic else ()
    return TableProposal(
        state.name, Outcome.PROPOSED, choice.reason, settings, identity=state.log.identity, topics=topics
    )


def _why_batch(sample: TableSample) -> str:
    rewrites = sample.kinds.count(Kind.REWRITE)
    if 2 * rewrites >= len(sample.kinds) > 0:
        return (
            f"{rewrites} of {len(sample.kinds)} recent commits overwrite rows; {_DECLARE}; or if a stream "
            "merges into it, run init with its time of change as --event-time-column"
        )
    # A load may be a burst of commits, so judge by the time that the last few pauses take up.
    times = sample.commit_times
    pauses = [(start, end) for start, end in pairwise(times) if end - start >= _BATCH_PAUSE][-3:]
    if len(pauses) >= 2 and sum(end - start for start, end in pauses) >= 0.8 * (times[-1] - pauses[0][0]):
        return f"it is loaded once a day or less, so each load would wait for the next; {_DECLARE}"
    return ""


def _reading(candidate: TimeCandidate) -> dict[str, ProposedSetting]:
    why = {**_WHY, ZONE: f"{candidate.name} gives no zone, and fits the commits in this one"}
    return {key: ProposedSetting(value, why[key]) for key, value in candidate.reading.items()}


def _beginning(log: Log, sample: TableSample, event: TimeCandidate, time: TimeColumn) -> int | None:
    """A time within the first partition, which the stream is likely to have joined midway."""
    retention, first = log.retention(), [each for each in event.times[0] if each is not None]
    is_first = retention and retention.began_empty and retention.oldest.key == sample.entries[0].key
    if is_first and first and max(first) - median_low(first) < DAY:  # Or it is a load of older rows.
        return median_low(first)
    return earliest_row_by_bounds(log, time, _MOST_FILES)


def _home(state: TableState, options: OnboardOptions) -> ProposedSetting:
    if _names_ledger(state):
        return ProposedSetting(LEDGER, f"it has {STORE}={LEDGER}")
    if options.store:
        return ProposedSetting(options.store, "your choice")
    if (own := own_store(state.log)) is None:
        return ProposedSetting(LEDGER, "nothing is ever written to a table of this format")
    try:
        own.check_writable()
    except ConfigurationError as error:
        return ProposedSetting(LEDGER, str(error))
    return ProposedSetting(TABLE, "its catalog allows it; if the write is refused, the ledger is used")
