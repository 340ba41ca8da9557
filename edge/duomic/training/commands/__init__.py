"""Training command models."""
