"""Kills, stops and forks the processes of a busy bus at random. docs/failures.md has the method."""
