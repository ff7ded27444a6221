"""The tree machinery that forests and rule ensembles share."""
