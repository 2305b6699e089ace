"""Figures. matplotlib is slow to import, so nothing imports these until it draws."""
