"""The outputs that share the connection to the broker."""
