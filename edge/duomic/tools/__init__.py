"""What the command line and other front ends call: diagnostics, demos, plots and scores."""
