"""Incidents, their messages and their delivery."""
