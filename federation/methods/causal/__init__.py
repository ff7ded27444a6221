"""Causal survival curves for a target site, which borrows from sources that agree (Liu et al., 2026)."""
