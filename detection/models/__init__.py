"""Batch in, losses or detections out."""
