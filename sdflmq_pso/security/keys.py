"""Moved. This file goes when its importers have followed."""

from sdflmq_pso.security.seal.keys import Keys

__all__ = ["Keys"]
