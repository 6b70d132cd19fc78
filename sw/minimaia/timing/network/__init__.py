"""Times the frames of a pod one by one, by the rules of the NIC and of the switch."""
