"""Lets a person into a job: a shell like the command's, and nodes that stay after a failure."""
