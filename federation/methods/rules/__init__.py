"""Federated rule ensembles (Wan, Tanioka and Shimokawa), for binary and survival outcomes."""
