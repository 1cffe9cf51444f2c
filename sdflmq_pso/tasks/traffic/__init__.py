"""The task `traffic`. Counts of vehicles."""
