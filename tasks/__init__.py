"""Prefect tasks, one per stage of a round."""
