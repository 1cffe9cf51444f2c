"""Identities, certificates and access rules."""
