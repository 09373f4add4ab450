"""Calibration, and the search for the fastest or smallest model that meets an accuracy requirement."""
