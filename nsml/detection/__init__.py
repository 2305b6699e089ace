"""Verdicts on what is inside the stars of a catalog."""
