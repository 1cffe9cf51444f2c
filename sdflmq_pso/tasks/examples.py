"""Lives in `sdflmq_pso.tasks.learners.examples`."""

from sdflmq_pso.tasks.learners.examples import batches, generator

__all__ = ["batches", "generator"]
