"""Takes one training from target to target. It names no cloud."""
