"""Every setting, by section. The docstrings here are the settings page of the manual."""

from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    create_model,
    model_validator,
)

from detaug.augment.parameters import Fraction
from detaug.augment.plugins import Registry

# Each subclass of `Detector` owns a section of the settings, so they must be known here.
DETECTORS: Registry[Any] = Registry("detector", "detaug.detection.models.detectors")
HUB_ARCH, HUB_PREFIX = "transformers", "hf:"

AnchorShapes = tuple[tuple[tuple[PositiveFloat, PositiveFloat], ...], ...]  # level, anchor, (w, h)
Precision = Literal["auto", "fp32", "bf16", "fp16"]
_OneOrMore = BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given])


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] >= ends[1]:
        raise ValueError("the lower end must come first")
    return ends


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class ModelSettings(Section):
    """Beside these, each detector has a section of its own, named after it."""

    model_config = ConfigDict(extra="allow")

    arch: str = "retinanet"
    """The detector: `retinanet`, `faster_rcnn`, `mask_rcnn`, `ssd`, `yolo`, or a plug-in's."""
    backbone: str = "resnet50"
    """A timm model name, with or without a weights tag, or `alexnet`, `zfnet` or `googlenet`."""
    pretrained: Annotated[bool | Path, Field(union_mode="left_to_right")] = True
    """ImageNet weights from the Hugging Face hub, none, or a local file of the backbone's.
    Overriding it to `false` also unsets the recipe's `frozen_stages` and `norm`."""
    frozen_stages: Annotated[int, Field(ge=0, le=4)] | None = None
    """0 trains all, 1 freezes the stem and first stage, and so on. Unset: 1, or 0 from scratch."""
    norm: Literal["frozen", "batch"] | None = None
    """The backbone's BatchNorm. Unset: `frozen`, or `batch` from scratch."""
    channels: PositiveInt = 256
    """Width of the feature pyramid and heads."""
    neck: Literal["fpn", "pan", "nas_fpn"] = "fpn"
    """How the backbone's maps are mixed into a feature pyramid."""
    neck_repeats: Annotated[int, Field(ge=1, le=16)] = 3
    """How many cells `nas_fpn` stacks. Its paper's best models have 7."""
    pyramid_norm: bool | Literal["batch"] = False
    """A norm in the feature pyramid, with which a new head learns in far fewer steps: `true` for
    GroupNorm, or `batch` for BatchNorm."""
    first_level: Annotated[int, Field(ge=2, le=4)] | None = None
    """The finest pyramid level; level n has stride 2^n. Unset: 2 for the R-CNNs, else 3."""
    extra_levels: bool = True
    """Add levels above the backbone's last: 6 and 7, or 6 for the R-CNNs."""
    anchors: Literal["standard", "kmeans"] | AnchorShapes = "standard"
    """The detector's usual anchors, ones fitted to the data, or (width, height) lists by level."""
    anchors_per_level: PositiveInt = 3
    """How many shapes `kmeans` fits to each level."""
    dropblock: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the backbone's features that DropBlock zeroes; 0.1 is usual."""
    dropblock_size: PositiveInt = 5
    """The side of a dropped block, in feature cells."""

    @property
    def own(self) -> Any:
        """The section of the detector in use."""
        return getattr(self, self.arch)

    @model_validator(mode="before")
    @classmethod
    def _with_sections(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Check each detector's section. Those of plug-ins that are not loaded are dropped."""
        DETECTORS[str(given.get("arch", "retinanet"))]
        kinds = DETECTORS.all()
        own = {name: given.get(name, {}) for name in kinds}
        sections = dict(_sections(*kinds.items()).model_validate(own))
        return {
            key: value for key, value in given.items() if not isinstance(value, dict)
        } | sections


@cache
def _sections(*kinds: tuple[str, Any]) -> type[BaseModel]:
    fields: dict[str, Any] = {name: (kind.Settings, ...) for name, kind in kinds}
    return create_model("Sections", **fields)


class DataSettings(Section):
    path: Path | None = None
    """The data set (`--data`). `builtin:shapes` is the generated one."""
    images: Path | None = None
    """Where the images are when `path` names only annotations (`--images`)."""
    image_size: Annotated[int, Field(ge=32, le=4096)] = 640
    """The long side that images are scaled to."""
    window: Literal["auto"] | Annotated[int, Field(ge=32, le=4096)] | None = None
    """Train on windows with this long side, cut at a scale that suits the objects. `auto` takes
    windows of `image_size` if the objects are small, and else whole images."""
    window_scale: Annotated[float, Field(gt=0, le=16)] | None = None
    """With windows, the network's pixels for one of a usual file's. Unset: suits the objects."""
    square: bool = False
    """Pad every training batch to a square, as the paper does, not to its images' shape."""
    train_split: str | None = None
    """The split to train on; join several with `+`."""
    val_split: str | None = None
    """The split to score. Unset: the validation split, or a fixed fifth of the training images."""
    train_size: PositiveInt | None = None
    """Train on a fixed subset of this many images."""
    group: str = "auto"
    """How images with one source are found: `auto`, `none`, or a regular expression whose first
    group names a file's source."""
    ignore_classes: Annotated[tuple[str, ...], _OneOrMore] = ()
    """Classes whose boxes mark regions to ignore, such as `[DontCare]`."""
    mirror_classes: Literal["auto"] | tuple[tuple[str, str], ...] = "auto"
    """Pairs of classes that swap under a flip, as in `[[left, right]]`. `auto` goes by names."""
    bands: (
        Annotated[tuple[PositiveInt, ...], Field(min_length=1, max_length=3), _OneOrMore] | None
    ) = None
    """The bands, counted from 1, that become red, green and blue. Unset: the first three."""
    pixel_range: Annotated[tuple[float, float], AfterValidator(_rising)] | None = None
    """The deep pixel values that become black and white. Unset: found from the training images."""
    voc_origin: Annotated[int, Field(ge=0, le=1)] = 0
    """The number of the first pixel in VOC XML: 0 as labelling tools write, 1 in the devkit."""
    skip_unreadable: bool = False
    """Leave out images that cannot be read, instead of stopping."""
    cache_mb: NonNegativeInt = 2048
    """A split that fits in this much memory is decoded once, for all processes on the machine."""


class TrainSettings(Section):
    epochs: PositiveInt | None = None
    """Length in passes over the data. Setting it replaces a recipe's `max_steps`."""
    max_steps: PositiveInt | None = None
    """Length in optimiser steps. Setting it replaces a recipe's `epochs`."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 16
    """Images a step, over all devices. Overriding it without `lr` rescales the recipe's `lr`."""
    micro_batch_size: PositiveInt | None = None
    """The most images a device handles at once; gradients accumulate up to `batch_size`."""
    optimizer: Literal["sgd", "adamw"] = "sgd"
    """SGD with momentum 0.9, or AdamW."""
    lr: PositiveFloat = 0.01
    """The peak learning rate."""
    backbone_lr_factor: PositiveFloat = 1.0
    """The backbone's rate as a multiple of `lr`."""
    weight_decay: NonNegativeFloat = 1e-4
    """Applied to kernels, not to biases or normalisation."""
    warmup_steps: NonNegativeInt = 500
    """Linear warm-up from a twelfth of `lr`, cut to a fifth of a short run."""
    schedule: Literal["cosine", "step"] = "cosine"
    """How the rate falls after warm-up."""
    milestones: tuple[Fraction, ...] = (0.67, 0.89)
    """The fractions of the run at which `step` divides the rate by ten."""
    clip_norm: PositiveFloat | None = 10.0
    """The largest gradient norm; `null` for no clipping."""
    ema: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Decay of a moving average of the weights, which is then what is scored; 0 for none."""
    precision: Precision = "auto"
    """`auto` is bf16 where it is native, else fp16 with loss scaling on CUDA, and else fp32."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` takes a CUDA device or Apple's GPU (`mps`) if there is one."""
    compile: bool | Literal["graphs"] = False
    """Use `torch.compile`; `graphs` adds CUDA graphs. Each batch shape compiles once."""
    cuda_graphs: bool = False
    """On one CUDA device, record the whole step for each batch shape, and replay it. Untried."""
    workers: NonNegativeInt | None = None
    """Loading processes for each device. Unset: none on a CPU, up to 12 for a GPU."""
    save_seconds: NonNegativeFloat = 60
    """Time between saves of `last.pt`."""
    timeout_minutes: PositiveFloat = 30
    """How long one process of a distributed run waits for the others."""

    def steps(self, images: int) -> int:
        return self.max_steps or (self.epochs or 1) * -(-images // self.batch_size)

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.epochs is None) == (self.max_steps is None):
            raise ValueError("give exactly one of train.epochs and train.max_steps")
        return self


class EvalSettings(Section):
    metric: Literal["coco", "voc07", "voc12", "mask"] = "coco"
    """The protocol behind `map`. `mask` is COCO's, on masks."""
    times: PositiveInt = 4
    """Validations in a run, evenly spaced; the last scores the final weights."""
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 8
    """Images at once. Each is padded by its own shape, so this does not move the score."""
    min_score: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """Detections below this are not scored."""
    max_detections: PositiveInt | None = None
    """For the detector and the scorer. Unset: 100, raised to fit the most crowded image."""
