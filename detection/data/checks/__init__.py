"""Repairs, findings, and the search for copies."""
