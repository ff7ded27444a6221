"""A round's report, built from results.json alone."""
