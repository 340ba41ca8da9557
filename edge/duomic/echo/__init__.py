"""Acoustic echo cancellation: delay estimation, the adaptive filter and the residual-echo guard."""
