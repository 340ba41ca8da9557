"""How numba is used: decorators, vector arithmetic and the cache."""
