"""What runs at a hospital: checking its files, and the worker that answers requests."""
