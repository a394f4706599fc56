"""How the worker and a node reach data. Importing this package loads nothing."""
