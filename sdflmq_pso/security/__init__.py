"""Identities, certificates, access rules and sealing."""
