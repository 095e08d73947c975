from airflow_watermark.formats.delta.adapter import DeltaCatalog
from airflow_watermark.model.tables import DeltaLakeTable
from airflow_watermark.store.ledger.location import open_ledger
from airflow_watermark.store.table import Table
from airflow_watermark.tools.onboarding.proposals import OnboardOptions, Outcome, propose, set_up


def test_a_table_of_any_format_is_set_up_once(any_table, tmp_path):
    for hour in (10, 11, 12):
        any_table.append(f"{hour}:05", f"{hour}:20", committed=f"{hour}:21")
    ledger, wishes = open_ledger(tmp_path / "ledger.db"), OnboardOptions(completeness="99%")
    table = Table(any_table.ref, any_table.catalog, lambda: ledger)
    proposal = propose(table, wishes)
    assert not (tmp_path / "ledger.db").exists()
    assert proposal.values["event-time-column"] == "ts"
    assert proposal.values["store"] == ("table" if any_table.ref.format == "iceberg" else "ledger")
    assert set_up(table, proposal, wishes).outcome is Outcome.SET_UP
    assert propose(table, wishes).outcome is Outcome.ALREADY


def test_vacuumed_commits_are_left_out_of_the_sample(delta, tmp_path):
    for hour in range(7, 13):
        delta.append(f"{hour:02}:05", f"{hour:02}:20", committed=f"{hour:02}:21")
        if hour == 9:
            delta.compact_and_vacuum(committed="09:30")
    ledger = open_ledger(tmp_path / "ledger.db")
    table = Table(DeltaLakeTable(delta.path), DeltaCatalog(), lambda: ledger)
    assert propose(table, OnboardOptions(completeness="99%")).values["event-time-column"] == "ts"
