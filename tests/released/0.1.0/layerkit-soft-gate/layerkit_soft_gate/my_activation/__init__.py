"""The layer ``my_activation``."""
