"""A site's side of a round: its private folder, and the work on each request."""
