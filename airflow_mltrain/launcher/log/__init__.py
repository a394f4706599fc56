"""What the command prints: passed on, stored, and cleared of secrets."""
