"""Stars from equations of state."""
