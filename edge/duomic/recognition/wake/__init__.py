"""The wake word: its detector, and the two streams on which it is listened for."""
