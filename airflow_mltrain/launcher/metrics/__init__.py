"""Finds the metrics that the command reports."""
