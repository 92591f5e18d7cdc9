"""Train, compare and use object detectors. These names load on first use."""

from typing import TYPE_CHECKING

from detaug.augment.lazy import lazy_names

if TYPE_CHECKING:
    from detaug.detection.api import compare as compare
    from detaug.detection.api import evaluate as evaluate
    from detaug.detection.api import search as search
    from detaug.detection.config import load_config as load_config
    from detaug.detection.data.load import read_dataset as read_dataset
    from detaug.detection.data.loader import Batch as Batch
    from detaug.detection.inference.predictor import Predictor as Predictor
    from detaug.detection.models.interface import Detector as Detector
    from detaug.detection.models.interface import ImageDetections as ImageDetections
    from detaug.detection.models.interface import detector as detector
    from detaug.detection.trainers.interface import trainer as trainer
    from detaug.detection.training.run import train as train
else:
    __all__, __getattr__ = lazy_names(
        __name__,
        {
            "api": "compare evaluate search",
            "config": "load_config",
            "data.load": "read_dataset",
            "data.loader": "Batch",
            "inference.predictor": "Predictor",
            "models.interface": "Detector ImageDetections detector",
            "trainers.interface": "trainer",
            "training.run": "train",
        },
    )
