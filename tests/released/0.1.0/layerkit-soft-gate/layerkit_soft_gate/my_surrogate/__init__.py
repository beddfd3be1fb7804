"""The layer ``my_surrogate``."""
