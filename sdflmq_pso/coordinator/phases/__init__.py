"""How a phase asks the clients, and gets their sum."""
