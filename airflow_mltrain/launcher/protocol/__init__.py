"""The formats and paths that the node and Airflow share."""
