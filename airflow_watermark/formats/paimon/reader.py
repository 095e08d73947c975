"""A Paimon table's watermark, and why it is there."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC

from airflow_watermark._clock import now_millis
from airflow_watermark.exceptions import ConfigurationError, TableNotFoundError, WatermarkError, prefixed
from airflow_watermark.formats.paimon.log import PaimonLog
from airflow_watermark.formats.paimon.manifests import HidingRule
from airflow_watermark.formats.paimon.metadata import END_OF_INPUT, Snapshot, address_of, check_name
from airflow_watermark.formats.paimon.pins import first_snapshot, period_tag, tag_periods
from airflow_watermark.formats.paimon.schema import PaimonSchema
from airflow_watermark.formats.paimon.table import MAX_WALK, Metastore, TableMetadata
from airflow_watermark.formats.paimon.timeline import Finding, RowClock, Timeline
from airflow_watermark.model.status import State, Status, guarded, watermark_at
from airflow_watermark.model.tables import PaimonTable
from airflow_watermark.model.times import HOUR, MINUTE, parse_zone, show_duration, show_time

#: These only choose the reason that is given, never what is released.
SILENT_AFTER = 30 * MINUTE
BEHIND_AFTER = HOUR


class PaimonReader:
    """An ``OwnReader``. Making one checks the arguments, so a wrong one is reported without the table."""

    def __init__(self, metastore: Metastore, ref: PaimonTable) -> None:
        self._ref = ref
        self._name = str(ref.table).strip()
        with self._named():
            self._table = metastore.table(*address_of(ref))
            self._clock = RowClock(parse_zone(ref.timezone, what="timezone"))
            self._consumer = None if ref.consumer_id is None else check_name(ref.consumer_id, "consumer_id")

    def read(self, log: PaimonLog | None = None) -> Status:
        return self._explained(lambda: self._read(log))

    def pin(self, status: Status, target: int) -> Status:
        if not self._ref.needs_pin or status.watermark is None:
            return status
        snapshot_id = status.watermark.snapshot_id
        return self._explained(lambda: self._pin(self._table, status, snapshot_id, target))

    def check_unneeded(self) -> None:
        if asked := [
            key for key in ("consumer_id", "first_snapshot", "wait_for_tag") if getattr(self._ref, key)
        ]:
            raise ConfigurationError(
                f"{asked[0]} follows the writer's watermark, but this table's is published. Leave it out."
            )

    def _read(self, log: PaimonLog | None) -> Status:
        if log and self._consumer is None:
            table, position, latest, schema = log.table, None, log.latest, log.schema
        else:
            # The consumer first: read second, it could seem to be ahead of the table.
            table = self._table
            position = None if self._consumer is None else table.next_snapshot(self._consumer)
            latest = table.latest()
            schema = table.schema(latest.schema_id if latest else 0)
        if latest is None:
            status = self._none(State.WARMING_UP, "it has no snapshot yet")
        else:
            status = self._relay(self._timeline(table, schema), latest, position)
        fallback = None if self._ref.branch else schema.options.get("scan.fallback-branch")
        if fallback and status.state in (State.WARMING_UP, State.HELD):
            offer = (
                f"queries fall back on its branch {fallback!r}, so pass branch={fallback!r} to wait for that"
            )
            main = "its main branch has none" if status.state is State.WARMING_UP else status.reason
            return replace(status, reason=f"{main}; {offer}")
        return status

    def _relay(self, timeline: Timeline, latest: Snapshot, position: int | None) -> Status:
        """The writer's watermark, or that of what a consumer has finished."""
        table, head = timeline.table, latest
        if self._consumer is not None:
            who = f"consumer {self._consumer!r}"
            if position is None:
                return self._none(State.MISSING, f"{who} has recorded no progress yet, or has expired")
            if position <= 1:
                return self._none(State.WARMING_UP, f"{who} has not finished a snapshot yet")
            if position - 1 > latest.id:
                why = f"{who} has finished snapshot {position - 1}, but the newest is {latest.id}"
                return self._none(State.ROLLED_BACK, f"{why}; after a rollback, reset the consumer")
            if (finished := latest if position - 1 == latest.id else table.snapshot(position - 1)) is None:
                why = f"the last snapshot that {who} finished has expired"
                return self._none(State.HELD, f"{why}; it must catch up to within snapshot.time-retained")
            head = finished
        found = timeline.find(head)
        if found.carrier is None:
            return self._none(*self._why_none(head, found))
        # Judged by the commit that brought it: the clock catching up with a wrong one does not make it right.
        time = self._clock.watermark(timeline.repeating(found.carrier)[-1])
        if untrusted := timeline.why_untrusted(head):
            return self._none(*untrusted)
        state, reason = self._why(time, head, latest, found)
        watermark = watermark_at(time, found.snapshot_id)
        return Status(
            table=self._name, watermark=watermark, state=state, reason=reason, latest_snapshot_id=latest.id
        )

    def _pin(self, table: TableMetadata, status: Status, snapshot_id: int, target: int) -> Status:
        if (latest := table.latest()) is None:
            return self._none(State.WARMING_UP, "it has no snapshot yet")
        schema = table.schema(latest.schema_id)
        timeline = self._timeline(table, schema)
        if self._ref.wait_for_tag:
            pin = period_tag(timeline, self._clock, tag_periods(schema), latest, target)
        else:
            pin = first_snapshot(timeline, self._clock, latest, min(snapshot_id, latest.id), target)
        if pin.carrier is None:
            return self._none(State.HELD, pin.reason)
        watermark = watermark_at(self._clock.watermark(pin.carrier), pin.snapshot_id)
        tags = {target: pin.tag} if pin.tag else {}
        status = replace(status, latest_snapshot_id=latest.id)
        return replace(status, watermark=watermark, state=State.ADVANCING, reason=pin.reason, tags=tags)

    def _timeline(self, table: TableMetadata, schema: PaimonSchema) -> Timeline:
        hidden = HidingRule.of(schema, streaming=self._consumer is not None)
        return Timeline(table, hidden, self._ref.release_on_end_of_input)

    def _why_none(self, head: Snapshot, found: Finding) -> tuple[State, str]:
        if found.uncompacted:
            return State.HELD, _uncompacted(found.uncompacted)
        if found.voided_by and found.voided_by.empties:
            return State.ROLLED_BACK, (
                f"snapshot {found.voided_by.id} emptied the table, so the writer's next watermark is "
                "awaited; restore the rows before the writer carries on"
            )
        if found.voided_by:
            return State.HELD, (
                f"snapshot {found.voided_by.id} overwrote or rolled back rows and has no watermark, "
                "so the writer's next one is awaited"
            )
        if head.watermark == END_OF_INPUT:
            return State.HELD, _ENDED
        snapshots = "snapshots" if head.id <= MAX_WALK else f"last {MAX_WALK} snapshots"
        return State.WARMING_UP, (
            f"none of its {snapshots} has one; "
            "the writer must be a streaming job whose source declares a WATERMARK"
        )

    def _why(self, time: int, head: Snapshot, latest: Snapshot, found: Finding) -> tuple[State, str]:
        """The reasons leave out what changes with every commit, so that waiters do not log each one."""
        assert found.carrier is not None
        if found.carrier.watermark == END_OF_INPUT:
            return State.IDLE, "its writer reached the end of its input, so everything up to now is released"
        if head.watermark == END_OF_INPUT and not self._ref.release_on_end_of_input:
            return State.HELD, _ENDED
        silent = now_millis() - head.committed_at > SILENT_AFTER
        if found.uncompacted and (silent or now_millis() - found.carrier.committed_at > SILENT_AFTER):
            return State.HELD, _uncompacted(found.uncompacted)
        if silent and head != latest:
            return State.HELD, (
                f"consumer {self._consumer!r} has only finished snapshot {head.id}, "
                f"committed at {show_time(head.committed_at)}"
            )
        if silent:
            return State.HELD, (
                f"nothing has been committed since {show_time(head.committed_at // 1000 * 1000)}; "
                "its writer has stopped or has no new rows"
            )
        if head.committed_at - time > BEHIND_AFTER:
            if head.watermark is None:
                return State.HELD, f"no commit since snapshot {found.carrier.id} has carried a watermark"
            zone = (
                "is local time and needs timezone"
                if self._clock.zone is UTC
                else "is not in the timezone given"
            )
            return State.HELD, (
                f"commits arrive with a watermark over {show_duration(BEHIND_AFTER)} old; the writer is "
                f"catching up, one of its source partitions is idle, or the row time {zone}"
            )
        if found.uncompacted:
            return State.ADVANCING, "it follows compaction, which makes the writer's rows readable"
        if self._consumer is not None:
            return State.ADVANCING, f"it follows what consumer {self._consumer!r} has finished"
        return State.ADVANCING, "it follows the writer's watermark"

    def _none(self, state: State, reason: str) -> Status:
        return Status(table=self._name, watermark=None, state=state, reason=reason)

    def _explained(self, look: Callable[[], Status]) -> Status:
        with self._named():
            try:
                return guarded(look(), now_millis())
            except TableNotFoundError as error:
                return self._none(State.MISSING, str(error))

    @contextmanager
    def _named(self) -> Iterator[None]:
        try:
            yield
        except WatermarkError as error:
            branch = "" if self._ref.branch is None else f" (branch {self._ref.branch!r})"
            raise prefixed(f"Paimon table {self._name!r}{branch}", error) from None


_ENDED = (
    "its writer reported the end of its input, which Paimon repeats in every later snapshot; "
    "pass release_on_end_of_input=True if the input really is complete"
)


def _uncompacted(detail: str) -> str:
    return f"its rows are readable only after compaction, and {detail}"
