"""The study dictionary, and how a site's table is read and aligned to it."""
