"""The page and its server: a client of the broker, never imported on a device."""
