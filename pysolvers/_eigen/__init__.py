"""Eigensolvers, and the choice between them."""
