"""How well a model predicts at a site, local against federated."""
