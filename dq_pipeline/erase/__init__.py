"""Removing one person's rows and texts for good."""
