"""Stops the hopeless trials of a sweep, by asynchronous successive halving."""
