"""Typed phrases: Moonshine, a pretrained speech-to-text model, searched under the grammar."""
