"""The Prefect server and object store around a study: starting them, finding them, and who may use them."""
