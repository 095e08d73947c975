"""An executor that, like Kubernetes', gives each task a new process and home, and then throws that away.

It is copied beside an Airflow's Dags, so it imports nothing of the tests'.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from airflow.executors.base_executor import BaseExecutor

#: A worker reaches Airflow only through its API.
_NO_DATABASE = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": "sqlite://"}


class OneTaskWorkers(BaseExecutor):
    def start(self):
        self._workers = {}

    def _process_workloads(self, workloads):
        for workload in workloads:
            home = tempfile.TemporaryDirectory(prefix="worker-", dir=os.environ["AIRFLOW_HOME"])
            module = "airflow.sdk.execution_time.execute_workload"
            command = [sys.executable, "-m", module, "--json-string", workload.model_dump_json()]
            env = {**os.environ, **_NO_DATABASE, "AIRFLOW_HOME": home.name, "HOME": home.name}
            self._workers[subprocess.Popen(command, env=env, cwd=home.name)] = workload.ti.key, home
            del self.queued_tasks[workload.ti.key]

    def sync(self):
        for worker in [worker for worker in self._workers if worker.poll() is not None]:
            key, home = self._workers.pop(worker)
            print("A worker's home had:", sorted(path.name for path in Path(home.name).iterdir()), flush=True)
            home.cleanup()
            (self.fail if worker.returncode else self.success)(key)

    def end(self):
        for worker in self._workers:
            worker.wait()
