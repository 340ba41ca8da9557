"""Training the separators' networks on simulated scenes."""
