"""MX elements to and from floats."""
