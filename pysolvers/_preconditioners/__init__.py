"""Approximate and exact inverses, in the form that the kernels apply."""
