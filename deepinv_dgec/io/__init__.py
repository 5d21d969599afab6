"""Reading and writing files, without importing torch."""
