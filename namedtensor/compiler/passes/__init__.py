"""The passes that every device shares. `pipeline` runs them in order."""
