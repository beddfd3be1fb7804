"""Forwards of fifty layers from machine-learning papers, grouped by field."""
