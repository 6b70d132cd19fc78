"""Turns a window of the graph into a task of the tile program.

Work is pulled from the stores, as matrices of a node's positions that each fit a part of SRAM. So what no
store needs, such as the masked end of a block, is never computed.
"""
