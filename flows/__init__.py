"""The round as a Prefect flow, and its deployment."""
