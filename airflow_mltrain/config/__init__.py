"""What is read from Airflow: connections, variables, secrets and settings."""
