"""The host's side of the device: registers, rings, device memory and errors. Internal."""
