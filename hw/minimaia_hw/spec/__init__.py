"""The contract between hardware, golden model and driver. Holds no HDL."""
