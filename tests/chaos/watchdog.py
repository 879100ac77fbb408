"""Finds who is stuck. A later kill could hide a hang, so whoever is watched is left in peace."""

import time


class Watchdog:
    def __init__(self, troupe, roles):
        self.troupe, self.roles = troupe, roles
        self._deadlines = {}

    def watch(self, steps=lambda role: 2, patience=None):
        """Each role must now make so many steps of progress. The first may have begun earlier."""
        for role in self.roles:
            if role not in self._deadlines:
                role.own.goal = role.own.progress + steps(role)
                self._deadlines[role] = time.monotonic() + (patience or self.troupe.patience)

    def laggards(self):
        for role in [role for role in self._deadlines if role.own.progress >= role.own.goal]:
            del self._deadlines[role]
        if stuck := [role for role, due in self._deadlines.items() if due < time.monotonic()]:
            self.troupe.accuse(stuck, "made no progress in time")
        return list(self._deadlines)

    def wait(self, seconds=float("inf")):
        """Until nobody lags, or the time is up. Those that lag then are still watched."""
        end = time.monotonic() + seconds
        while self.laggards() and time.monotonic() < end:
            time.sleep(0.001)
            self.troupe.attend()
        for role in self.roles:
            if role not in self._deadlines:
                role.own.goal = 0

    def protects(self, role):
        """Also from the death of a partner, or of the keeper, whose role is None."""
        return any(role is None or role.partners is each.partners for each in self.laggards())
