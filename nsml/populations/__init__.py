"""Priors over EOS, and the populations drawn from them or imported."""
