"""How well EOS explain a catalog."""
