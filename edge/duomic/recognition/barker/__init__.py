"""Barker's fragment decoder and the missing-data methods that it builds on."""
