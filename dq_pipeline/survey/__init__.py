"""Studying a source: its profile, a suggested pipeline file, its placeholders."""
