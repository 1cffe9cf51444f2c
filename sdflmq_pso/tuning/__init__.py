"""The search for hyperparameters. `create_search` gives one that needs no broker and no torch."""

from sdflmq_pso.tuning.search import Proposal, Search
from sdflmq_pso.tuning.searches import create_search

__all__ = ["Proposal", "Search", "create_search"]
