"""Brings a job's data to the node, and makes sure that it is the right data."""
