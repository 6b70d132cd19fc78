"""What is claimed of each block. Every function takes a harness around one."""
