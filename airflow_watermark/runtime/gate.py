"""How a task learns the partition of a run that ``run_per_partition`` made."""

from abc import ABC, abstractmethod
from typing import Any


class PartitionGate(ABC):
    """A task that knows its run's partition. The Dag's other tasks take that as the run's interval."""

    @abstractmethod
    def partition_of(self, run: Any) -> tuple[int, int]:
        """Its start and end, in epoch ms."""


def gate_of(dag: object) -> PartitionGate | None:
    """The first task of ``run_per_partition``, if the Dag has one."""
    return next((task for task in getattr(dag, "tasks", ()) if isinstance(task, PartitionGate)), None)
