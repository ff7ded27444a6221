"""Reading, mapping and drafting a site's table."""
