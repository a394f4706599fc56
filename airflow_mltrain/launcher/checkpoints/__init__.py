"""Tells whole checkpoints from torn ones, stores them, and brings them back."""
