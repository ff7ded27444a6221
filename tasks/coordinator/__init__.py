"""The coordinator's side of a round: sending requests, awaiting replies and publishing results."""
