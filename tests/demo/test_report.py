from datetime import timedelta

from demo.report import Hour, Reading, render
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
        "All 110 60 min 106 4 60 min 59 51 (median waits)",
        "* Injected writer outage.",
        "",
        "Against the fixed delay, the watermark",
        "did better: more rows in 1 hour (49 rows); sooner in 1 hour (by up to 35 min)",
        "did worse: fewer rows in 1 hour (2 rows); later in 1 hour (by up to 35 min)",
        "In the outage it missed 1 of 50 rows; the fixed delay missed 50.",
        "In the other hours it missed 3 of 60 rows; the fixed delay missed 1.",
    ]
