"""Keyword spotting: the acoustic model, its scores and enrolled phrases."""
