"""The layer ``my_recurrent``."""
