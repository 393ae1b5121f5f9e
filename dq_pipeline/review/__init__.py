"""Where people settle what the models left open."""
