"""Forwards of fifty layers from machine-learning papers, by field."""
