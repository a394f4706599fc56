"""What the command finds on the node: code, inputs, packages, variables and secrets."""
