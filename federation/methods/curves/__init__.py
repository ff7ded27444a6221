"""Curves by group, with the log-rank test."""
