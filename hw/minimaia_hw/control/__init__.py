"""Command queues and the registers of a tile."""
