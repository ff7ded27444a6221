"""Survival primitives that every method shares."""
