"""Catalogs of measured stars, real and mock."""
