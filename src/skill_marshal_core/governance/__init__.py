"""Probes, selectors and decisions."""
