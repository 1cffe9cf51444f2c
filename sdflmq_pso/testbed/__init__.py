"""Places to run a federation: local brokers, local processes and Docker fleets."""
