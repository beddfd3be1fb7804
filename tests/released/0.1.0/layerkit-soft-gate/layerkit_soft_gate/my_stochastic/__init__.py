"""The layer ``my_stochastic``."""
