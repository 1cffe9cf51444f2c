"""The task `maintenance`. Failures of machines."""

from sdflmq_pso.tasks.maintenance.task import TASK

__all__ = ["TASK"]
