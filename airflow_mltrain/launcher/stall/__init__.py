"""Notices a command that makes no progress, and finds out where it hangs."""
