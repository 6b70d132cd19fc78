"""Memories behind a `ReadPort` or a `WritePort`, with random stalls and latency."""

import numpy as np

from .streams import Delay, Sink, Source, pulses


def to_int(raw):
    return int.from_bytes(raw, "little")


def write_word(data, word, size, value, strobe):
    """Write the bytes of `value` that `strobe` marks into word `word` of the uint8 array `data`."""
    marked = np.unpackbits(np.frombuffer(strobe.to_bytes(8, "little"), np.uint8), bitorder="little")[:size]
    target = data[word * size : (word + 1) * size]
    assert len(target) == size, f"a write at {word * size:#x} is out of range"
    np.copyto(target, np.frombuffer(value.to_bytes(size, "little"), np.uint8), where=marked.view(bool))


class ReadMemory:
    """Answers reads of `data` in order, and lists the `words` that were asked for."""

    def __init__(self, bench, port, data, stall=0.0, latency=0):
        self.words = []
        self._data, self._size = data, bench.config.word_bytes
        self._answers = Delay(bench, latency, lambda word: responses.queue.append(word))
        responses = Source(bench, port.response)
        self.requests = Sink(bench, port.request, stall, on_beat=self._read)

    def _read(self, request):
        raw = self._data[request.word * self._size :][: self._size]
        assert len(raw) == self._size, f"a read at {request.word * self._size:#x} is out of range"
        self.words.append(request.word)
        self._answers.put(to_int(raw))


class WriteMemory:
    """Lets writes land in `data` in order, and lists their `words`. `on_end` sees each command's last."""

    def __init__(self, bench, port, data, stall=0.0, latency=0, on_end=lambda request: None):
        self.words = []
        self._data, self._size, self._on_end, self._next = data, bench.config.word_bytes, on_end, None
        self.requests = Sink(bench, port.request, stall, on_beat=lambda request: landing.put(request))
        landing = Delay(bench, latency, self._land)
        self._done = pulses(bench, port.done)

    def _land(self, request):
        assert request.tail or not request.end, f"a command ends in the middle of a run: {request}"
        if request.empty:
            assert self._next is None, f"word {self._next:#x} was promised, and an empty one came"
        else:
            assert self._next in (None, request.word), f"word {self._next:#x} was promised: {request}"
            self._next = None if request.tail else request.word + 1
            self.words.append(request.word)
            write_word(self._data, request.word, self._size, request.data, request.strobe)
        if request.end:
            self._on_end(request)
            self._done()
