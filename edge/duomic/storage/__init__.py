"""Sound files, model files and atomic writes."""
