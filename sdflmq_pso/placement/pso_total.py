"""`PsoTotal`, under the path by which users' programs import it."""

from sdflmq_pso.placement.pso import PsoTotal

__all__ = ["PsoTotal"]
