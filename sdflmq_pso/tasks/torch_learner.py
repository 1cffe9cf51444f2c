"""Lives in `sdflmq_pso.tasks.learners.torch_learner`."""

from sdflmq_pso.tasks.learners.torch_learner import adam

__all__ = ["adam"]
