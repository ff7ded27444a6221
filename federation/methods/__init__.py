"""The analyses: a folder each, none importing another."""
