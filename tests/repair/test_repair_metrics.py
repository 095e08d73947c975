from tests.hooks.test_metrics import stats  # noqa: F401


def test_repairs_and_the_partitions_that_wait_for_them(scene, stats, monkeypatch):  # noqa: F811
    def sent(**options):
        """In one pass: the figures that are not 0, and how many gauges of stale partitions there were."""
        stats.reset_mock()
        scene.repair(**options)
        calls = [(call.args[0].split(".")[1], call.args[1]) for call in stats.method_calls]
        return sorted(each for each in calls if each[1]), sum(name == "stale_partitions" for name, _ in calls)

    monkeypatch.setenv("AIRFLOW__METRICS__STATSD_ON", "True")
    hourly = scene.job("hourly", repair="3d", deadline="1h")
    scene.fill()
    assert hourly.run("10:00") and hourly.run("11:00")
    scene.late("09:30", "10:30")
    assert sent(dry_run=True) == ([], 0)
    assert sent() == ([("repairs", 1), ("repairs", 1), ("stale_partitions", 2)], 2)
    assert hourly.run("10:00") and hourly.run("11:00")
    assert sent() == ([], 2)

    scene.table.wait("13:05")
    assert hourly.run("12:00")["partial"]
    scene.late("09:40")
    assert scene.repair() == [("hourly", "10:00")]
    scene.airflow.states["hourly", "10:00"] = "failed"
    assert sent() == ([("partial_partitions", 1), ("repair_failures", 1), ("stale_partitions", 1)], 2)
