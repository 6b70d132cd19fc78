"""The test points of the larger benches, each with the code that watches for them."""
