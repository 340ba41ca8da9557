"""Commands from sound: commands files, their grammars, and the recognisers."""
