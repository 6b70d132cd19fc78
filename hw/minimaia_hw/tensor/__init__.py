"""The systolic tensor unit."""
