"""Unlabelled images in; detections and pictures out."""
