"""What the tests of channels and token streams share."""

import random

import tensorbus as tb


def payload(sequence, most=3000):
    """The bytes of a message, which any process can work out. Some fit in their slot."""
    source = random.Random(sequence)
    return source.randbytes(source.choice([source.randrange(100), source.randrange(most)]))


def rows(step):
    return [step.tokens(slot).tolist() for slot in range(len(step.counts))]


def accepted(tokens, counts):
    """What a reader must get, worked out from plain lists."""
    return [row[:count] for row, count in zip(tokens.tolist(), counts.tolist(), strict=True)]


def drain(reader, view=bytes):
    """All that is left, and the class of the error that follows it."""
    items = []
    try:
        while True:
            items.append(view(reader.receive(timeout=30)))
    except tb.Error as error:
        return items, type(error)


def status(bus, name):
    return bus.describe(name).listing.channel


def backlog(bus, name, index=0):
    return status(bus, name).readers[index].backlog
