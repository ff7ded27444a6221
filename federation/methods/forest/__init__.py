"""The federated random survival forest."""
