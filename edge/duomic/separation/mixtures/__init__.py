"""Attias's source models: fitting them, the directory of them, and classifying a background."""
