"""Settings, in groups that are declared once and passed whole. Nothing here imports NumPy."""
