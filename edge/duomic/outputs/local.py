"""Moved to `duomic.outputs.microphone`."""

from duomic.outputs.microphone import VirtualMicrophone

__all__ = ["VirtualMicrophone"]
