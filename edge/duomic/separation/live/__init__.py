"""The live cleaner: online EM and a post-filter, block by block."""
