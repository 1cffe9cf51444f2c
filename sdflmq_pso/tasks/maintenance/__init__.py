"""The task `maintenance`. Failures of machines."""
