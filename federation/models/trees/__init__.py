"""Survival trees as flat arrays: growing them, and routing patients through them."""
