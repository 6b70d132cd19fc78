"""Copies and sums between chips, as commands of their hubs."""
