"""The task `traffic`. Counts of vehicles."""

from sdflmq_pso.tasks.traffic.task import TASK

__all__ = ["TASK"]
