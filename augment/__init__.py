"""Box-aware image augmentation: RGB uint8 images and xyxy pixel boxes in, the same out."""

from typing import TYPE_CHECKING

from detaug.augment.lazy import lazy_names

if TYPE_CHECKING:
    from detaug.augment.for_datasets import AugmentedDataset as AugmentedDataset
    from detaug.augment.geometry import Affine as Affine
    from detaug.augment.pipeline import Pipeline as Pipeline
    from detaug.augment.pipeline import load as load
    from detaug.augment.plugins import load_plugins as load_plugins
    from detaug.augment.policies import policy_document as policy_document
    from detaug.augment.policies import policy_yaml as policy_yaml
    from detaug.augment.policies import preset_names as preset_names
    from detaug.augment.pool import Pool as Pool
    from detaug.augment.registry import op as op
    from detaug.augment.registry import operations as operations
    from detaug.augment.sample import Sample as Sample
    from detaug.augment.scene import Scene as Scene
else:
    __all__, __getattr__ = lazy_names(
        __name__,
        {
            "for_datasets": "AugmentedDataset",
            "geometry": "Affine",
            "pipeline": "Pipeline load",
            "plugins": "load_plugins",
            "policies": "policy_document policy_yaml preset_names",
            "pool": "Pool",
            "registry": "op operations",
            "sample": "Sample",
            "scene": "Scene",
        },
    )
