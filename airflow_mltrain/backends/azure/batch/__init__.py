"""Azure Batch. A lease is a Batch job, and a training is one task in it."""
