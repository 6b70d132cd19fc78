"""The banked scratchpad, and the aligners that let engines use it at any byte address."""
