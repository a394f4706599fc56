"""Runs the function of `@task.train`, and takes what it returns."""
