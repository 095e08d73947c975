"""Java's REST server and a Hive Metastore run the same races in tests/engines."""

import pytest
from pyiceberg.catalog import load_catalog

from airflow_watermark.formats.iceberg.store import PropertyStore
from airflow_watermark.store.ledger.location import open_ledger
from tests.engines.aws import emulated_aws
from tests.support.iceberg import ORDERS
from tests.support.lake import Lake
from tests.support.race import RACES, Race
from tests.support.rest_stand_ins import StandIn


@pytest.fixture
def race(request, lake, tmp_path, stand_in):
    home, _, database = request.param.partition(" on ")
    uri = request.getfixturevalue("postgres").create_database() if database == "postgresql" else None
    if home == "ledger":
        yield Race(lake.catalog, ORDERS, open_ledger(uri or tmp_path / "ledger.db"))
    elif home == "rest":
        catalog = stand_in(StandIn).open()
        catalog.create_table = lake.catalog.create_table
        yield Race(catalog, ORDERS)
    elif home == "glue":
        with emulated_aws("lake") as endpoint:
            catalog = load_catalog(
                "glue", type="glue", warehouse=tmp_path.as_uri(), **{"glue.endpoint": endpoint}
            )
            catalog.create_namespace("lake")
            yield Race(catalog, ORDERS)
            catalog.drop_table(ORDERS)
            catalog.drop_namespace("lake")
    else:
        with Lake(tmp_path / "sql", uri=uri).catalog as catalog:
            yield Race(catalog, ORDERS)


HOMES = ["sql on sqlite", "sql on postgresql", "rest", "glue", "ledger on sqlite", "ledger on postgresql"]


@pytest.mark.parametrize("name", RACES)
@pytest.mark.parametrize("race", HOMES, indirect=True)
def test_no_order_of_calls_loses_a_change(race, name):
    getattr(race, name)()


@pytest.mark.parametrize("race", ["sql on sqlite", "rest"], indirect=True)
def test_the_races_catch_a_commit_that_checks_nothing(race, monkeypatch):
    monkeypatch.setattr(PropertyStore, "_check_unchanged", lambda *_: None)
    with pytest.raises(AssertionError, match="11:00"):
        race.two_publishers()


@pytest.mark.parametrize("race", ["rest"], indirect=True)
def test_the_races_catch_a_catalog_that_ignores_requirements(race, lake, monkeypatch):
    commit = lake.catalog.commit_table
    monkeypatch.setattr(lake.catalog, "commit_table", lambda table, _, updates: commit(table, (), updates))
    with pytest.raises(AssertionError, match="11:00"):
        race.two_publishers()
