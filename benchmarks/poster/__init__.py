"""The suites that reproduce the poster."""
