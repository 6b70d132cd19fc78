"""Small parts that every block is built from."""
