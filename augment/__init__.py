"""Box-aware image augmentation: RGB uint8 images and xyxy pixel boxes in, the same out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detaug.augment.geometry import Affine as Affine
    from detaug.augment.pipeline import Pipeline as Pipeline
    from detaug.augment.pipeline import load as load
    from detaug.augment.policies import policy_document as policy_document
    from detaug.augment.policies import policy_yaml as policy_yaml
    from detaug.augment.policies import preset_names as preset_names
    from detaug.augment.pool import Pool as Pool
    from detaug.augment.registry import load_plugins as load_plugins
    from detaug.augment.registry import op as op
    from detaug.augment.registry import operations as operations
    from detaug.augment.sample import Sample as Sample
    from detaug.augment.scene import Scene as Scene

_HOMES = {
    "Affine": "geometry",
    "Pipeline": "pipeline",
    "Pool": "pool",
    "Sample": "sample",
    "Scene": "scene",
    "load": "pipeline",
    "load_plugins": "registry",
    "op": "registry",
    "operations": "registry",
    "policy_document": "policies",
    "policy_yaml": "policies",
    "preset_names": "policies",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:
    # Names load on first use, so that the command line can import `errors` without NumPy.
    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
