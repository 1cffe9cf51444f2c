"""The run folder: journal, checkpoints and summary."""
