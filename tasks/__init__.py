"""The stages of a round as Prefect tasks, and the coordinator's way to the sites through the store."""
