"""The paper "Detecting hyperons in neutron stars: a machine learning approach"."""
