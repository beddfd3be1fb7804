"""The layer ``my_loss``."""
