"""Fillers and judges, one file per model type."""
