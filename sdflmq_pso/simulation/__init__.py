"""Clients on one machine: in local processes, on an executor, or in Docker containers."""
