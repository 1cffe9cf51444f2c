"""Particle swarms as ask/tell objects. They know nothing of learning or MQTT."""

from sdflmq_pso.swarm.swarm import Swarm

__all__ = ["Swarm"]
