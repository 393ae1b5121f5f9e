"""One interface to every engine, and the stored format."""
