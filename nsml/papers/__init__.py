"""Reproductions of two published studies, written on the rest of the package."""
