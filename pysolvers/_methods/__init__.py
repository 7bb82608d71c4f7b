"""Iterations: when to check, restart and stop the compiled recurrences."""
