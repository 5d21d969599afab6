"""Radial, spiral and other non-Cartesian scans: their checks and their calibration."""
