import socket

import pytest

from airflow_watermark.exceptions import ConfigurationError, MalformedStateError, UnavailableError
from airflow_watermark.formats.paimon import rest
from airflow_watermark.model.status import State
from tests.support.lake import at
from tests.support.paimon import ms

pytestmark = pytest.mark.usefixtures("paimon_rest")


def test_the_catalog_decides_and_not_the_files(paimon, paimon_rest, calls):
    for time in ("09:59:59.999", None, "10:59:59.999"):
        paimon.commit(time)
    paimon_rest.committed = 2
    reader = paimon.reader()
    assert reader.read().watermark.time == at("10:00")
    paimon_rest.committed = 3
    assert reader.read().watermark.time == at("11:00")
    paimon_rest.paths.clear()
    reader.read()
    table = "/v1/p%2F1/databases/lake/tables/orders"
    assert (paimon_rest.paths, calls) == ([f"{table}/snapshot", table], [])


def test_missing_then_empty(paimon):
    assert paimon.reader().read().state == State.MISSING
    paimon.create()
    assert paimon.reader().read().state == State.WARMING_UP


def test_branches_and_odd_names(paimon):
    name = "la ke.a+b?c#%2F"
    paimon.commit("10:59:59.999", name=name)
    paimon.commit("08:59:59.999", name=name, branch="repair")
    assert paimon.reader(name).read().watermark.time == at("11:00")
    assert paimon.reader(name, branch="repair").read().watermark.time == at("09:00")
    assert paimon.reader(name, branch="other").read().state == State.MISSING


def test_consumers_tags_and_first_snapshots(paimon):
    paimon.create(options={"tag.automatic-creation": "watermark", "tag.creation-period": "hourly"})
    for name, time in [("00", "01:00"), ("01", "02:00"), ("07", "08:00")]:
        paimon.tag(f"2026-03-01 {name}", paimon.commit(time))
    for consumer, position in [("a", 4), ("b", 4), ("etl", 3)]:
        paimon.consume(consumer, position)
    assert paimon.reader(consumer_id="etl").read().watermark.snapshot_id == 2
    assert paimon.reader(consumer_id="other").read().watermark is None
    status = paimon.reader().read()
    assert paimon.reader(first_snapshot=True).pin(status, ms("02:00")).watermark.snapshot_id == 2
    for target, tag in [("02:00", "2026-03-01 01"), ("04:00", "2026-03-01 07")]:
        assert paimon.reader(wait_for_tag=True).pin(status, ms(target)).tags == {ms(target): tag}


@pytest.mark.parametrize(("expires", "fetches"), [(None, 0), (2**60, 1), (0, 3)])
@pytest.mark.parametrize("key", ["expiresAtMillis", "expiresAt"])
def test_manifests_are_read_from_the_tables_path_with_its_token(paimon, paimon_rest, key, expires, fetches):
    if expires is not None:
        paimon_rest.overrides = {"data-token.enabled": "true"}
        paimon_rest.canned["token"] = (200, {"token": {"s3.access-key": "a"}, key: expires})
    paimon.create(options={"deletion-vectors.enabled": "true"}, primary_keys=["id"])
    paimon.commit_files("10:00", add=[("a", 0)])
    assert "from snapshot 1 on" in paimon.reader().read().reason
    assert sum(path.endswith("/token") for path in paimon_rest.paths) == fetches


@pytest.mark.parametrize(
    ("change", "message"),
    [({"token": "wrong-token"}, "401.*Check the token"), ({"warehouse": "x"}, "warehouse")],
)
def test_a_wrong_connection_is_an_error_without_the_token(paimon, change, message):
    paimon.options |= change
    with pytest.raises(ConfigurationError, match=f"lake.orders.*{message}") as raised:
        paimon.reader().read()
    assert paimon.options["token"] not in str(raised.value)


def test_netrc_does_not_replace_the_token(paimon, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password other")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert paimon.reader().read().state == State.MISSING


@pytest.mark.parametrize(
    ("code", "body", "error"),
    [
        (403, {}, ConfigurationError),
        (404, "<html>", ConfigurationError),
        (302, "", ConfigurationError),
        (200, "<html>", ConfigurationError),
        (501, {}, ConfigurationError),
        (200, {"snapshot": {"snapshot": {"id": "x"}}}, MalformedStateError),
        (429, {}, UnavailableError),
        (503, "<html>", UnavailableError),
    ],
)
def test_faults_are_told_apart(paimon, paimon_rest, code, body, error):
    paimon_rest.canned["snapshot"] = (code, body)
    with pytest.raises(error, match=r"lake\.orders"):
        paimon.reader().read()


def test_a_catalog_without_consumers_says_so(paimon, paimon_rest):
    paimon_rest.canned["consumers"] = (501, {})
    with pytest.raises(ConfigurationError, match=r"consumers answered 501.*does not offer"):
        paimon.reader(consumer_id="etl").read()


def test_a_catalog_that_hangs_times_out(paimon, monkeypatch):
    monkeypatch.setattr(rest, "READ_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        paimon.options["uri"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(UnavailableError, match="timed out"):
            paimon.reader().read()
