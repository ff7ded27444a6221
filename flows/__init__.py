"""Prefect flows: a round at the coordinator, a site's part in it, and the services around them."""
