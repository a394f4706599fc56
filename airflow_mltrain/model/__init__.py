"""Plain values, errors, units and stored formats. Nothing here needs Airflow or an SDK."""
