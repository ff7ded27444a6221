"""The study and site files, and the dictionary."""
