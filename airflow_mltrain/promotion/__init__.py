"""Keeps a trained model as a version, and makes it the current one if it is better."""
