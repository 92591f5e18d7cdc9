"""A checkpoint and images become detections."""

from detaug.detection.inference.predictor import Predictor

__all__ = ["Predictor"]
