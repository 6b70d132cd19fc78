"""The hub: host registers and the memory port."""
