"""The design's latencies and depths, in cycles. A test holds each kind of command to the RTL's count."""

from minimaia_hw.spec.config import Config

START = 2
"""For a queue to check a command and hand it over."""
SEMAPHORE = 3
"""For a signal."""
WAITS = (0, 3, 5)
"""By their number."""
RETIRE = 3
"""From an engine's last write until its queue has sent the first signal, less that signal's own time."""
IN_FLIGHT = 9
"""Commands of one queue."""
SENDS_IN_FLIGHT = 15
HOP = 2
"""Through a router."""
MESSAGE = 8
"""What a signal to another node takes beyond its hops."""
READ = 12
"""What a read of memory takes beyond memory's own latency, on a lone tile."""
SRAM_READ = 4
L2_BANKS = 2
GRANULE_BYTES = 4
MERGE = 5
"""For which a write that cuts a granule of SRAM holds its bank."""

DMA_SETUP = 5
"""For the walker to take and measure a command."""
DMA = 12
"""Through the cutter, the aligners and SRAM."""
CONVERTER = 6
INDEXED_ROW = 7
BURST_WORDS = 8

PANELS = 4
TENSOR_SETUP = 4
"""For the loader to take and check a command."""
FEED = 14
"""From the loader to the sequencer."""
DOT = 8
ADD = 4
DRAIN = 5
"""From the array's last step, or its last sums, until the command is done."""

VECTOR_SETUP = 5
VECTOR_PIPELINE = 25

SEGMENTER = 4
"""For the NIC to check and number a command, beside a cycle for each packet."""
ISSUE = 8
"""From a packet's being due until the cipher has it."""
CIPHER = 8
"""What a frame takes in a cipher, beside a cycle for each of its words."""
SEALED = 3
"""From the sending cipher to the pins."""
INLET = 10
"""From the pins to the crossbar's far side."""
RECEIVER = 20
"""What a write takes in the receiver, beside a cycle for each word of its packet."""
OPENED = 10
"""From the receiving cipher to the receiver."""
SENDER_SLOTS = 128
MOST_IN_FLIGHT = 32
"""Packets of one port."""
PATIENCE = 8
"""The timer of a packet that asks for no ACK is so many times as long."""
ACK_QUEUE = 16
INLET_BYTES, FORWARDED_BYTES = 4096, 8192
BACKLOG_BYTES = 1792
"""A port with fewer of its own to send has room."""
MOST_OVERTAKERS = 8


def accumulator_loop(config: Config) -> int:
    return 4 + ADD * config.tensor_rows


def commands_ahead(config: Config) -> int:
    """That a queue fetches, beside the one that it is about to start."""
    return min(4, config.word_bytes // 4)
