"""A membership attack on everything that a coordinator sees. It knows the gate, and no analysis."""
