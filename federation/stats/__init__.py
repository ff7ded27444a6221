"""Likelihoods, baselines, curves, binning and trees: arrays in, arrays out."""
