"""Trying a target, with the tiny pipelines in `trial/`."""
