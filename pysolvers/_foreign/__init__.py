"""Vectors and matrices that stay where another library keeps them: on a device, or across ranks."""
