"""minimaia."""
