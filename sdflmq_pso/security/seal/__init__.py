"""Encryption from end to end, as a layer around each state machine. See docs/reference/sealing.md."""
