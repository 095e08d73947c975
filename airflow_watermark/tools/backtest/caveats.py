"""What a backtest's figures leave out, and why it may have no answer."""

from collections.abc import Iterator

from airflow_watermark.model.times import DAY, show_duration, show_time
from airflow_watermark.policies.auto.learner import WARM_UP
from airflow_watermark.tools.backtest.candidates import Auto, Rule
from airflow_watermark.tools.backtest.search import (
    AUTO_TOLERANCE,
    FEWEST_PARTITIONS,
    Report,
    Verdict,
    keeps_to,
)
from airflow_watermark.tools.backtest.silence import silence_note
from airflow_watermark.tools.backtest.trace import Trace

NO_HISTORY = "The history is too short: no retained commit added rows."


def conclusion(trace: Trace, report: Report) -> str:
    if report.verdict is Verdict.TOO_SHORT:
        return _too_short(trace, report)
    if report.chosen is None:
        return (
            "No setting meets the goal with a margin, short of holding partitions for over a quarter of the "
            "history. Lower the goal, retain more history, or reprocess late partitions."
        )
    later = report.chosen.later
    assert later is not None and report.split_at is not None
    check = (
        f"{later.late_rows:,} of {later.rows:,} rows were late ({show_share(later.late)}), the worst "
        f"partition was {show_share(later.worst)} short, and the mean wait was {show_wait(later.mean_wait)}"
    )
    if later.unreleased:
        check += f"; {later.unreleased:,} of {later.partitions:,} partitions were still held at the end"
    split = show_time(report.split_at)
    if isinstance(report.chosen.rule, Auto):
        return f"Recommended: {report.chosen.rule}. It has nothing to tune. After {split}, {check}."
    if report.verdict is Verdict.CONFIRMED:
        return f"Recommended: {report.chosen.rule}. It was chosen before {split} and holds after it: {check}."
    return (
        f"No recommendation. The best setting before {split} ({report.chosen.rule}) fails after it: {check}."
    )


def _too_short(trace: Trace, report: Report) -> str:
    count = len(report.partitions)
    if count >= FEWEST_PARTITIONS:
        return "The history is too short: its earlier or its later part has no rows that can be scored."
    needed = show_duration((FEWEST_PARTITIONS + 4) * trace.settings.granularity)
    return (
        f"The history is too short: it shows {count} whole partitions, and choosing and checking need "
        f"{FEWEST_PARTITIONS}. Keep snapshots for at least {needed}, and set no shorter --last."
    )


def caveats(trace: Trace, report: Report) -> Iterator[str]:
    landings, chosen = trace.landings, report.chosen
    if silence := silence_note(trace):
        yield silence
    if future := sum(landing.future_rows for landing in landings):
        yield (
            f"{future:,} rows were dated over five minutes after their commit, and are left out. If that is "
            "not expected, check watermark.event-time-timezone and watermark.event-time-unit."
        )
    if rewrites := sum(landing.rewrite for landing in landings):
        yield (
            f"{rewrites:,} of {len(landings):,} commits rewrote data files. They can hold the watermark, but "
            "their new rows cannot be told from old ones and are not counted: more rows may have been late."
        )
    if upserts := sum(landing.upsert and not landing.rewrite for landing in landings):
        yield f"{upserts:,} commits were upserts. An update of a released row counts as a late row."
    if older := report.partitions.older_rows:
        yield f"{older:,} rows belong to partitions that began before the history, and are not scored."
    if trace.settings.mode != "computed" or trace.settings.read_from:
        yield "These settings have no effect while watermark.mode or watermark.read-from is as it is now."
    if trace.settings.policy == "counts":
        yield "The table is proved by counts, which is not replayed. Any rule here is only an estimate."
    yield from _about_auto(trace, report)
    if chosen is None or chosen.later is None:
        return
    if trace.times[-1] - trace.times[0] < 7 * DAY:
        yield "The history is under a week long, so it may hold no stall, restart or weekend."
    if report.goal.late and chosen.later.rows * report.goal.late < 1:
        yield f"The later part has only {chosen.later.rows:,} rows: too few to check so strict a goal."
    assert isinstance(chosen.rule, Rule | Auto)
    if isinstance(chosen.rule, Rule) and chosen.rule.idle_timeout:
        yield (
            "An idle timeout cannot tell a quiet spell from an outage: a longer outage releases partitions "
            "with their rows missing. Pass --no-idle-timeout unless something else guards against that."
        )
    if chosen.rule.source_column is None and trace.settings.source_column:
        yield "A table-wide rule cannot see one source stall while the others carry on."
    if (fixed := report.fixed) and fixed.later and report.goal.met_by(fixed.later):
        assert fixed.earlier is not None
        if report.goal.met_by(fixed.earlier) and fixed.whole.mean_wait < chosen.whole.mean_wait:
            yield f"On this history a {fixed.rule} waits less. It would not wait for a stalled writer."


def _about_auto(trace: Trace, report: Report) -> Iterator[str]:
    """Why it was or was not recommended, where the table alone would leave that open."""
    if (auto := report.auto) is None or auto.later is None or report.split_at is None:
        return
    if report.split_at - (trace.arrivals[0][0] if trace.arrivals else trace.times[0]) < WARM_UP:
        yield (
            f"auto errs towards waiting for its first {show_duration(WARM_UP)}, which reach into the later "
            "part. A longer history would judge it more fairly."
        )
    tuned = report.tuned
    if not keeps_to(report.goal, auto):
        yield "auto is not recommended, as it missed the goal or held too many partitions on this history."
    elif report.chosen is not auto:
        yield f"auto also keeps to the goal, but waits {show_wait(auto.later.mean_wait)} on the later part."
    else:
        if not report.goal.met_by(auto.whole) or not report.goal.met_by(auto.later):
            yield (
                "auto is a little over the goal. It aims at the goal, with no margin, and is allowed "
                f"{AUTO_TOLERANCE:g} times its late rows. For a margin, ask for a higher completeness."
            )
        if tuned and tuned.later and tuned.later.mean_wait < auto.later.mean_wait:
            yield (
                f"{tuned.rule} waits less, {show_wait(tuned.later.mean_wait)} on the later part. It is not "
                "clearly better: it saves little, misses the goal there, or is less safe in a stall."
            )


def show_share(share: float) -> str:
    """Two significant digits at least, and no exponent."""
    digits = next((n for n in range(1, 9) if share * 10 ** (n + 2) >= 10), 9)
    return f"{share:.{digits}%}" if share else "0%"


def show_wait(millis: float) -> str:
    return f"{millis / 60_000:,.1f} min"
