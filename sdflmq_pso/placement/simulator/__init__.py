"""Runs a strategy, the very object that a coordinator uses, against a simulated fleet."""

from sdflmq_pso.placement.simulator.run import Round, simulate
from sdflmq_pso.placement.simulator.scenario import WORLDS, Scenario, create_scenario

__all__ = ["WORLDS", "Round", "Scenario", "create_scenario", "simulate"]
