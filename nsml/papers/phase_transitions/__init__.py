"""The paper "Detecting dense-matter phase transition signatures in neutron star mass-radius
measurements as data anomalies using normalising flows"."""
