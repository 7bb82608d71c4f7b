"""Gaussian beliefs about a matrix, its inverse and a solution."""
