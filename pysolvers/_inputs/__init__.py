"""The one place that checks and converts what users pass."""
