import os
import tempfile

# Before Airflow is imported: tests never touch the user's own Airflow or cloud account.
_home = tempfile.TemporaryDirectory(prefix="watermark-tests-")
for _name in [name for name in os.environ if name.startswith(("AIRFLOW", "AWS_", "PYICEBERG_"))]:
    del os.environ[_name]
os.environ.update(
    AIRFLOW_HOME=_home.name,
    AIRFLOW__CORE__LOAD_EXAMPLES="False",
    PYICEBERG_HOME=_home.name,
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
)

pytest_plugins = [
    "tests.support.lake",
    "tests.support.iceberg",
    "tests.support.ledgers",
    "tests.support.airflow",
    "tests.support.delta",
    "tests.support.paimon",
    "tests.support.paimon_rest",
    "tests.support.formats",
    "tests.support.postgres",
    "tests.support.rest_catalog",
    "tests.support.rest_stand_ins",
    "tests.support.supervisor",
    "tests.support.tasks",
    "tests.support.users",
    "tests.support.versions",
]
