"""Writers and readers of messages and of token steps."""

import contextlib

import numpy as np

import tensorbus as tb
from payloads import on

from .role import Role
from .stage import Violation, require, words

REMEMBERED = 4096
OPEN, CLOSING, CLOSED = range(3)
BATCH, WIDTH = 8, 4


class Channel:
    """A name. Each channel that has it is an edition, whose messages have serial numbers."""

    def __init__(self, stage, text, readers, on_full, has_steps=False):
        self.stage, self.text, self.has_steps = stage, text, has_steps
        self.options = {"capacity": 32 << 10, "readers": readers, "on_full": on_full}
        #: For each edition: one more than the last serial number that is known to be committed.
        self.shared = words(committed=REMEMBERED, ending=REMEMBERED)

    def message(self, edition, serial):
        count = (0, 3, 20, 300, 2000)[self.stage.number(self.text, edition, serial) % 5]
        body = self.stage.contents(count, self.text, edition, serial)
        return np.concatenate([np.array([edition, serial], np.int32), body])

    def step(self, edition, serial):
        numbers = self.stage.contents(BATCH * (WIDTH + 1), self.text, edition, serial) & 0xFFFFF
        ids = np.array([edition, serial, *range(BATCH - 2)])
        return numbers[BATCH:].reshape(BATCH, WIDTH), numbers[:BATCH] % (WIDTH + 1), ids


def require_closed(call):
    with contextlib.suppress(tb.Closed):
        call()
        raise Violation("a fork could use its parent's end of a channel")


class Writer(Role):
    def __init__(self, stage, channel, **options):
        super().__init__(stage, "channel writer", f"of {channel.text}", **options)
        self.channel, self.writer = channel, None
        self.partners = channel

    def begin(self):
        channel = self.channel
        self.edition, self.serial, self.length = self.ticket(), 0, self.random.randrange(1, 1000)
        self.place = self.edition % REMEMBERED
        channel.shared.committed[self.place], channel.shared.ending[self.place] = 0, OPEN
        make = self.bus.token_writer if channel.has_steps else self.bus.writer
        self.writer = make(channel.text, **channel.options)

    def step(self):
        if self.writer is None:
            self.begin()
        dropped = self.writer.dropped
        with contextlib.suppress(tb.Timeout):
            self.send_steps() if self.channel.has_steps else self.send_message()
            if self.writer.dropped == dropped:
                self.channel.shared.committed[self.place] = self.serial
                self.own.progress += 1
        if self.serial >= self.length:
            self.end(cleanly=self.random.random() < 0.7)

    def send_message(self):
        message = self.channel.message(self.edition, self.serial)
        way = self.random.randrange(3)
        if way < 2:
            self.writer.send({"x": message} if way else message, timeout=self.wait())
        else:
            with self.writer.claim(message.nbytes, timeout=self.wait()) as claim:
                claim.data[:] = message.tobytes()
        self.serial += 1

    def send_steps(self):
        """From a device, several kernels are queued before any is waited for."""
        serials = range(self.serial, self.serial + self.random.randrange(1, 4))
        steps = [self.channel.step(self.edition, serial) for serial in serials]
        if self.device != "cpu":
            steps = [(on(self.device, tokens), *rest) for tokens, *rest in steps]
        for step in steps:
            self.writer.send(*step, timeout=self.wait() if self.device == "cpu" else None)
            self.serial += 1
        self.synchronize()
        self.writer.check()

    def end(self, cleanly):
        writer, self.writer = self.writer, None
        if not cleanly:
            return writer.abort()
        self.channel.shared.ending[self.place] = CLOSING
        writer.close()
        self.channel.shared.ending[self.place] = CLOSED

    def rest(self):
        if self.writer is not None:
            self.end(cleanly=True)

    def check_inheritance(self):
        if self.writer is not None:
            require_closed(lambda: self.writer.send([1] if self.channel.has_steps else b"x"))


class Reader(Role):
    def __init__(self, stage, channel, index, **options):
        super().__init__(stage, "channel reader", f"{index} of {channel.text}", **options)
        self.channel, self.index, self.reader = channel, index, None
        self.partners = channel
        #: The edition, and below it the serial number, that this index expects next. It is one
        #: word, so that no kill tears it.
        self.shared = words("next")

    def step(self):
        attach = self.bus.token_reader if self.channel.has_steps else self.bus.reader
        if self.reader is None:
            # A fork has the last reader's place until it first runs.
            with contextlib.suppress(tb.Timeout, tb.AlreadyExists):
                self.is_fresh = True
                self.reader = attach(self.channel.text, self.index, timeout=self.wait())
            return
        try:
            item = self.reader.receive(timeout=self.wait())
        except tb.Timeout:
            return
        except (tb.Closed, tb.PeerDied) as end:
            self.check_end(isinstance(end, tb.Closed))
            return self.rest()
        self.take_step(item) if self.channel.has_steps else self.take_message(item)
        self.own.progress += 1

    def take_message(self, message):
        with message:
            data = message["x"].tobytes() if message.has_tensors else bytes(message)
            edition, serial = np.frombuffer(data, np.int32, 2).tolist()
            self.verify(data, self.channel.message(edition, serial), f"message {serial}")
            self.advance(edition, serial, message.dropped)
        self.own.messages += 1

    def take_step(self, step):
        edition, serial = step.request_ids[:2]
        tokens, counts, ids = self.channel.step(edition, serial)
        accepted = tokens[np.arange(WIDTH) < counts[:, None]]
        for found, expected in zip(
            (step.tokens(), step.counts, step.request_ids), (accepted, counts, ids), strict=True
        ):
            self.verify(np.asarray(found, expected.dtype), expected, f"step {serial}")
        self.advance(edition, serial, step.dropped)
        self.own.steps += 1

    def advance(self, edition, serial, dropped):
        """A new reader may see again the one message that the last held, but skips none."""
        last_edition, expected = divmod(self.shared.next, 1 << 32)
        what = f"message {serial} of edition {edition}, after {dropped} drops,"
        if edition != last_edition:
            require(self.is_fresh and edition > last_edition, f"{what} followed {last_edition}")
            expected = 0
        is_repeat = self.is_fresh and serial == expected - 1
        require(is_repeat or serial == expected + dropped, f"{what} came in place of {expected}")
        self.shared.next, self.is_fresh = edition << 32 | serial + 1, False

    def check_end(self, is_clean):
        if self.is_fresh:
            return  # With no message, there is no telling which edition this was.
        edition, received = divmod(self.shared.next, 1 << 32)
        committed = self.channel.shared.committed[edition % REMEMBERED]
        require(received >= committed, f"edition {edition} ended at {received} of {committed}")
        wrong = OPEN if is_clean else CLOSED
        ending = self.channel.shared.ending[edition % REMEMBERED]
        require(ending != wrong, f"edition {edition} was wrongly said to be closed, or broken")

    def rest(self):
        reader, self.reader = self.reader, None
        if reader is not None:
            reader.close()

    def check_inheritance(self):
        if self.reader is not None:
            require_closed(lambda: self.reader.receive(timeout=0))
