"""The solvers that users call, and their results."""
