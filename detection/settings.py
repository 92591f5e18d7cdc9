"""Every setting, by section. The docstrings here are the settings page of the manual."""

from pathlib import Path
from typing import Annotated, Literal, Self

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
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, le=1)]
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


class RetinaNetSettings(Section):
    convs: NonNegativeInt = 4
    """Convolutions in each of the class and box branches."""
    matching: Literal["iou", "adaptive"] = "iou"
    """Match anchors by fixed IoU thresholds, or by a threshold for each object (ATSS)."""
    positive_iou: Fraction = 0.5
    """With `iou` matching, an anchor at or above this overlap learns the object."""
    negative_iou: Fraction = 0.4
    """With `iou` matching, an anchor below this overlap learns background."""
    class_loss: Literal["focal", "quality"] = "focal"
    """Focal loss, or quality focal loss, whose target is the predicted box's IoU."""
    focal_alpha: Fraction = 0.25
    """The weight of objects against background in `focal` loss."""
    focal_gamma: Annotated[float, Field(ge=1)] = 2.0
    """How strongly easy anchors are discounted."""
    box_loss: Literal["l1", "huber", "giou"] = "l1"
    """`huber` is L1 that turns quadratic below 0.1."""
    box_weight: NonNegativeFloat = 1.0
    """The box loss's weight beside the class loss."""


class FasterRCNNSettings(Section):
    train_proposals: PositiveInt = 2000
    """Proposals kept for each level before NMS, and for each image after it, in training."""
    eval_proposals: PositiveInt = 1000
    """The same when detecting."""
    sampled_anchors: PositiveInt = 256
    """Anchors an image that the proposal network learns from, at most half of them objects."""
    sampled_regions: PositiveInt = 512
    """Regions an image that the box head learns from, at most a quarter of them objects."""
    hidden: PositiveInt = 1024
    """Width of the box head's two layers."""


class SSDSettings(Section):
    positive_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    """An anchor at or above this overlap learns the object, as does each object's best anchor."""
    negatives_per_positive: PositiveInt = 3
    """How many of the hardest background anchors are learned for each matched one."""


class ModelSettings(Section):
    arch: Literal["retinanet", "faster_rcnn", "ssd"] = "retinanet"
    """The detector."""
    backbone: str = "resnet50"
    """A timm model name, with or without a weights tag, or `alexnet` or `googlenet`."""
    pretrained: Annotated[bool | Path, Field(union_mode="left_to_right")] = True
    """ImageNet weights from the Hugging Face hub, none, or a local file of the backbone's.
    Overriding it to `false` also unsets the recipe's `frozen_stages` and `norm`."""
    frozen_stages: Annotated[int, Field(ge=0, le=4)] | None = None
    """0 trains all, 1 freezes the stem and first stage, and so on. Unset: 1, or 0 from scratch."""
    norm: Literal["frozen", "batch"] | None = None
    """The backbone's BatchNorm. Unset: `frozen`, or `batch` from scratch."""
    channels: PositiveInt = 256
    """Width of the feature pyramid and heads."""
    pyramid_norm: bool = False
    """GroupNorm in the feature pyramid, with which a new head learns in far fewer steps."""
    first_level: Annotated[int, Field(ge=2, le=4)] | None = None
    """The finest pyramid level; level n has stride 2^n. Unset: 2 for Faster R-CNN, else 3."""
    extra_levels: bool = True
    """Add levels above the backbone's last: 6 and 7, or 6 for Faster R-CNN."""
    anchors: Literal["standard", "kmeans"] | AnchorShapes = "standard"
    """The detector's usual anchors, ones fitted to the data, or (width, height) lists by level."""
    anchors_per_level: PositiveInt = 3
    """How many shapes `kmeans` fits to each level."""
    dropblock: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of the backbone's features that DropBlock zeroes; 0.1 is usual."""
    dropblock_size: PositiveInt = 5
    """The side of a dropped block, in feature cells."""
    retinanet: RetinaNetSettings = RetinaNetSettings()
    faster_rcnn: FasterRCNNSettings = FasterRCNNSettings()
    ssd: SSDSettings = SSDSettings()

    @property
    def levels(self) -> range:
        two_stage = self.arch == "faster_rcnn"
        last = (6 if two_stage else 7) if self.extra_levels else 5
        return range(self.first_level or (2 if two_stage else 3), last + 1)

    @model_validator(mode="after")
    def _anchors_fit_the_levels(self) -> Self:
        if not isinstance(self.anchors, str):
            counts = {len(level) for level in self.anchors}
            if len(self.anchors) != len(self.levels) or len(counts) != 1 or 0 in counts:
                raise ValueError(f"anchors needs {len(self.levels)} lists of one length")
        return self


class DataSettings(Section):
    path: Path | None = None
    """The data set (`--data`). `builtin:shapes` is the generated one."""
    images: Path | None = None
    """Where the images are when `path` names only annotations (`--images`)."""
    image_size: Annotated[int, Field(ge=32, le=4096)] = 640
    """The long side that images are scaled to."""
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
    """A split that fits in this much memory is decoded once, in each training process."""


class TrainSettings(Section):
    epochs: PositiveInt | None = None
    """Length in passes over the data. Setting it replaces a recipe's `max_steps`."""
    max_steps: PositiveInt | None = None
    """Length in optimiser steps. Setting it replaces a recipe's `epochs`."""
    batch_size: PositiveInt = 16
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
    """`auto` is bf16 where it is native, else fp16 with loss scaling on a GPU and fp32 on a CPU."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a CUDA device if there is one."""
    compile: bool | Literal["graphs"] = False
    """Use `torch.compile`; `graphs` adds CUDA graphs. Each batch shape compiles once."""
    workers: NonNegativeInt | None = None
    """Loading processes for each device. Unset: none on a CPU, up to 12 for a GPU."""
    save_seconds: NonNegativeFloat = 60
    """Time between saves of `last.pt`."""
    timeout_minutes: PositiveFloat = 30
    """How long one process of a distributed run waits for the others."""

    @model_validator(mode="after")
    def _one_length(self) -> Self:
        if (self.epochs is None) == (self.max_steps is None):
            raise ValueError("give exactly one of train.epochs and train.max_steps")
        return self


class EvalSettings(Section):
    metric: Literal["coco", "voc07", "voc12"] = "coco"
    """The protocol behind `map`."""
    times: PositiveInt = 4
    """Validations in a run, evenly spaced; the last scores the final weights."""
    batch_size: PositiveInt = 8
    """Images at once. Each is padded by its own shape, so this does not move the score."""
    min_score: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """Detections below this are not scored."""
    max_detections: PositiveInt | None = None
    """For the detector and the scorer. Unset: 100, raised to fit the most crowded image."""
