"""Runs of bytes cut into the pieces that the SRAM's `Reader` and `Writer` take."""


def runs(bench, space):
    """Lists of (address, size) within `space` bytes: each size at each alignment alone, and long runs."""
    word, random = bench.config.word_bytes, bench.random
    shapes = [(offset, [size]) for offset in range(word) for size in range(word + 1)]
    for offset in [*range(word)] * (256 // word):
        lengths = [random.choice([word, 1, random.randint(1, word)]) for _ in range(random.randint(2, 8))]
        shapes.append((offset, lengths))
    random.shuffle(shapes)
    for offset, lengths in shapes:
        start = random.randrange(space // word - 9) * word + offset
        yield [(start + sum(lengths[:index]), size) for index, size in enumerate(lengths)]


def words_of(run, word):
    start, end = run[0][0], sum(run[-1])
    return list(range(start // word, -(-end // word))) if end > start else []


def offsets(bench):
    return range(bench.config.word_bytes)


def sizes(bench):
    return range(bench.config.word_bytes + 1)
