"""Filling blanks, and judging the fills."""
