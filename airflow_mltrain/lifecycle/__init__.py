"""A job's life from submit to result, and a lease's, written once for every backend."""
