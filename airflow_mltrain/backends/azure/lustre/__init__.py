"""Azure Managed Lustre, and the folder that plays its part on `conn_id="local"`."""
