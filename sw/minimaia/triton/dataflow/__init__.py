"""What a launch leaves to the device: a graph of blocks of data, with every address already a number."""
