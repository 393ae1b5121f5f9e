"""All that is known of older stored formats. Everything else reads and writes today's."""
