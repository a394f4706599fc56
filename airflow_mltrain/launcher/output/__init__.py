"""Chooses what a training leaves as its output, and stores it."""
