"""Radial, spiral and other non-Cartesian scans in files."""
