"""The aggregation rules that a job can name. No code travels, so both sides look a rule up here."""

from sdflmq_pso.aggregation.base import Aggregation
from sdflmq_pso.aggregation.mean import WeightedMean

DEFAULT_AGGREGATION = "mean"
AGGREGATIONS: dict[str, Aggregation] = {DEFAULT_AGGREGATION: WeightedMean()}
