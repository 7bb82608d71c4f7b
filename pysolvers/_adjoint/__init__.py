"""Derivatives by the adjoint method."""
