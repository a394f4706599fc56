"""Moves data between disks, object stores and the web. Importing this package loads nothing."""
