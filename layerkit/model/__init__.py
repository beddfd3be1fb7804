"""Parameters, the links that hold them, and their state."""
