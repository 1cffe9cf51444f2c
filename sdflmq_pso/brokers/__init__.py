"""The brokers that this package starts: one on this machine, and a site's with its bridge."""
