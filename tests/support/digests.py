from airflow_watermark.commits.tally import Cells, Tally
from airflow_watermark.model.digest import Digest
from airflow_watermark.store.settings import Settings


def digest_of(*batches):
    """As a stamping writer or a scan would build it."""
    tally = Tally(Settings(), Cells(None), limit=2**62, digests=True)
    for millis in batches:
        tally.add_rows(millis, None)
    return Digest.unpack(dict(tally.summary().digests)[None])
