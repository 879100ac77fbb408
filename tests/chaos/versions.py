"""What a name's versions must hold, and in what order they must come."""

import contextlib

import tensorbus as tb

from .stage import require, words

#: Mostly alike, so that memory is reused. The longest is copied by several threads.
COLUMNS = (*[3001] * 24, *[20_000] * 5, 1, 1, 300_000)
REMEMBERED = 4096


class Name:
    def __init__(self, stage, text):
        self.stage, self.text = stage, text
        # Writers may race, and then leave an older truth, which only makes a check lenient.
        self.shared = words("newest", "safe_until", labels=REMEMBERED)

    def tensors(self, label):
        """The contents of the version that has this label in its metadata."""
        columns = COLUMNS[self.stage.number(self.text, label) % len(COLUMNS)]
        return {
            key: self.stage.contents(2 * count, self.text, label, key).reshape(2, count)
            for key, count in (("a", columns), ("b", 1025))
        }

    def note(self, version, label):
        """A number is never given to two versions."""
        entry = version << 31 | self.stage.number(label)
        known = self.shared.labels[version % REMEMBERED]
        require(known == entry or known >> 31 != version, f"{self.text} had two versions {version}")
        self.shared.labels[version % REMEMBERED] = entry
        self.shared.newest = max(self.shared.newest, version)

    def commit(self, label, call):
        floor = self.shared.newest
        if version := call():
            require(version > floor, f"{self.text} got version {version} after {floor}")
            self.note(version, label)
        return version

    def open(self, bus, **options):
        """None if there is no such version."""
        floor = max(self.shared.newest, options.get("newer_than", -1) + 1)
        with contextlib.suppress(tb.NotFound, tb.Timeout):
            snapshot = bus.open(self.text, **options)
            version = snapshot.version
            require(version >= floor, f"{self.text} went back from version {floor} to {version}")
            self.note(version, snapshot.metadata["label"])
            return snapshot
        return None

    def views(self, snapshot):
        """Each tensor or shard, with what it must hold and what to call it."""
        expected = self.tensors(snapshot.metadata["label"])
        what = f"version {snapshot.version} of {self.text}"
        require(sorted(snapshot) == sorted(expected), f"{what} has the tensors {list(snapshot)}")
        if "run" not in snapshot.metadata:
            return [(snapshot[key], array, what) for key, array in expected.items()]
        shards = [(key, shard) for key in expected for shard in snapshot.shards(key)]
        require(len(shards) == 2 * len(expected), f"{what} has {len(shards)} shards")
        return [(shard.local, expected[key][shard.rank], what) for key, shard in shards]
