"""Keeps one MLflow run in step with a task. Nothing that goes wrong there fails the task."""
