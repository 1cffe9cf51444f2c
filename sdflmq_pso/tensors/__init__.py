"""Named arrays: their schema, their chunks on the wire, and their weighted mean."""
