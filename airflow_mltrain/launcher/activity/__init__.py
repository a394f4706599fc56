"""Tells Airflow what the job is doing, and how hard its nodes work."""
