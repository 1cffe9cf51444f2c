"""Reads a run folder and draws it, as one HTML file that works offline."""

from sdflmq_pso.report.comparison import write_comparison
from sdflmq_pso.report.run_page import write_report

__all__ = ["write_comparison", "write_report"]
