"""Who is in the federation, and what each client is doing."""
