"""A stand-in for the process that tasks and triggers ask for Variables and Dag runs. Tables are real."""

import json

import pytest
from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
from airflow.sdk.execution_time import comms, task_runner


class Supervisor:
    def __init__(self):
        self.variables = {}
        self.runs = []
        self.started = 0
        #: The states of runs that exist already, by Dag and run, and those that were cleared.
        self.states = {}
        self.cleared = []
        #: The states of the tasks of the run that asks, by id.
        self.tasks = {}
        #: Called with each message, and true for those that fail.
        self.fails = lambda message: False

    def send(self, msg):
        if self.fails(msg):
            raise AirflowRuntimeError(comms.ErrorResponse(error=ErrorType.API_SERVER_ERROR))
        match msg:
            case comms.GetVariable(key=key) if key in self.variables:
                return comms.VariableResult(key=key, value=self.variables[key])
            case comms.GetVariable():
                return comms.ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND)
            case comms.PutVariable():
                self.variables[msg.key] = msg.value
            case comms.DeleteVariable():
                self.variables.pop(msg.key, None)
            case comms.TriggerDagRun(reset_dag_run=True) if (msg.dag_id, msg.run_id) in self.states:
                self.states[msg.dag_id, msg.run_id] = "queued"
                self.cleared.append((msg.dag_id, msg.run_id))
            case comms.GetDRCount(run_ids=[_, *_]) if self.states:
                found = filter(None, (self.states.get((msg.dag_id, run_id)) for run_id in msg.run_ids))
                return comms.DRCount(count=sum(not msg.states or state in msg.states for state in found))
            case comms.GetTICount():
                return comms.TICount(count=sum(self.tasks.get(each) in msg.states for each in msg.task_ids))
            case comms.TriggerDagRun():
                self.runs.append(msg)
            case comms.GetDRCount(states=["queued"]):
                return comms.DRCount(count=len(self.runs) - self.started)
            case comms.GetDRCount():
                wanted = msg.run_ids or msg.logical_dates
                return comms.DRCount(
                    count=sum(r.run_id in wanted or r.logical_date in wanted for r in self.runs)
                )
        return None

    def state(self, key):
        return json.loads(self.variables[key])


@pytest.fixture
def supervisor(monkeypatch):
    supervisor = Supervisor()
    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", supervisor, raising=False)
    return supervisor
