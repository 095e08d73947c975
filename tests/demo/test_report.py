from datetime import timedelta

from demo import long_run
from demo.flights import load_flights
from demo.report import Answer, Hour, Reading, render, render_long_run, render_repairs
from tests.support.lake import at


def hour(start, waited, saw, fixed_saw, rows, **options):
    watermark, fixed = Reading(timedelta(minutes=waited), saw), Reading(timedelta(hours=1), fixed_saw)
    return Hour(at(f"2013-01-26T{start}-05:00"), watermark, fixed, rows, **options)


def test_losses_are_shown_as_plainly_as_gains():
    text = render(
        [
            hour("11:00", 25, 37, 39, 40),
            hour("12:00", 60, 20, 20, 20),
            hour("13:00", 95, 49, 0, 50, in_outage=True),
        ]
    )

    assert [" ".join(line.split()) for line in text.splitlines()[2:]] == [
        "11:00-12:00 40 25 min 37 3 60 min 39 1 sooner, LESS COMPLETE",
        "12:00-13:00 20 60 min 20 - 60 min 20 - the same",
        "13:00-14:00 * 50 95 min 49 1 60 min 0 50 LATER, more complete",
        "All 110 60 min 106 4 60 min 59 51 (mean waits)",
        "* Injected writer outage.",
        "",
        "In the outage the watermark missed 1 of 50 rows and waited 95 min; the fixed delay missed 50.",
        "In the other hours the watermark missed 3 of 60 rows and waited 42 min; the fixed delay missed 1.",
    ]


def test_a_total_that_is_still_wrong_is_called_so():
    text = render_repairs([Answer(at("11:00"), 37, 1, 40, 40)], 39)
    assert text.endswith("The day's total, 39, IS NOT the truth, 40.")


def test_the_long_runs_fixed_delay_is_the_shortest_that_meets_the_goal(monkeypatch):
    monkeypatch.setattr(long_run, "LEARNING_DAYS", 1)
    run = long_run.measure(2)
    flights = load_flights(long_run.START + timedelta(days=1), long_run.START + timedelta(days=2))
    overdue = [f.arrival_time - f.event_time.replace(minute=0) - timedelta(hours=1) for f in flights]
    late, sooner = (
        sum(each > timedelta(minutes=run.fixed_delay - less) for each in overdue) for less in (0, 5)
    )
    assert (run.days, run.rows, run.fixed_late) == (1, len(flights), late)
    assert late <= len(flights) / 100 < sooner
    assert f"{run.late / run.rows:.2%} {run.mean_wait:.0f} min" in " ".join(render_long_run(run).split())
