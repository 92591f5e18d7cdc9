"""Detections become numbers."""
