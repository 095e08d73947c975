from airflow_watermark.hooks.paimon import PaimonWatermarkHook
from tests.support.lake import at


def test_reads_the_newest_watermark(paimon):
    paimon.commit("10:59:59.999")
    assert PaimonWatermarkHook().get_watermark("lake.orders").time == at("11:00")
