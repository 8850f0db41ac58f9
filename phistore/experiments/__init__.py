"""Whole studies, built from the public functions."""
