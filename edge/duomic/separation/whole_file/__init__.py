"""Batch EM over a whole recording, for any number of microphones."""
