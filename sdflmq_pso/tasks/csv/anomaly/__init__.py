"""`kind=anomaly`: learning each series' normal operation, and scoring readings against it."""
