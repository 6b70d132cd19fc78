"""The NIC: a reliable transport, over a link layer that frames, encrypts and forwards its packets."""
