"""Measurements of GIL against the alternatives."""
