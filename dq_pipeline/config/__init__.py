"""Reading YAML into settings, with errors that give file and line."""
