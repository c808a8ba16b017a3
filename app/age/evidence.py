"""The evidence shown with an age estimate: images of the bone, and its samples beside the reference's."""

import base64

from pydantic import BaseModel, Field

from app.age.geometry.bone import Bone
from app.age.geometry.rendering import RELIEF_COLORS, RELIEF_LIMIT_MM, render_bone
from app.age.geometry.surface import SCALES_MM
from app.core.records import Record
from app.ml.model.card import ReferenceData, SampleReference
from app.vectorize.stack import SampleStack

_TITLES_AND_UNITS = {
    "d1": ("Signed D1", ""),
    "d2": ("Distance between points (D2)", "mm"),
    "relief": ("Relief of the face", "mm"),
    "billowing": ("Billowing: slope of transverse ridges", "degrees"),
    "roughness": ("Roughness", "degrees"),
    **{
        f"{quantity}_{name}": (f"{title} at {scale:g} mm", "1/mm")
        for quantity, title in (("curvature", "Mean curvature"), ("curvedness", "Curvedness"))
        for name, scale in SCALES_MM.items()
    },
}


class BoneImage(BaseModel):
    view: str = Field(description="`face`, or `side`, which is rotated 60 degrees about the long axis.")
    image: str = Field(description="A PNG as a `data:` URL.")
    width_mm: float
    height_mm: float


class SampleDistribution(BaseModel):
    sample: str
    title: str
    unit: str
    case: list[float] = Field(description="The scan's quantiles at `reference.levels`.")
    reference: SampleReference


class AgeEvidence(BaseModel):
    pictures: list[BoneImage] = Field(description="Rendered views; empty for a model with `align=none`.")
    relief_limit_mm: float = Field(description="`relief_colours` span this range on both sides of zero.")
    relief_colours: list[str]
    distributions: list[SampleDistribution]


def build_evidence(bone: Bone, record: Record, reference: ReferenceData) -> AgeEvidence:
    images = render_bone(bone.facets, bone.pose, bone.surface) if bone.pose else []
    return AgeEvidence(
        pictures=[
            BoneImage(
                view=image.view,
                image=f"data:image/png;base64,{base64.b64encode(image.png).decode()}",
                width_mm=image.width_mm,
                height_mm=image.height_mm,
            )
            for image in images
        ],
        relief_limit_mm=RELIEF_LIMIT_MM,
        relief_colours=list(RELIEF_COLORS),
        distributions=[
            SampleDistribution(
                sample=name,
                title=_TITLES_AND_UNITS[name][0],
                unit=_TITLES_AND_UNITS[name][1],
                case=SampleStack([sample]).compute_quantiles(sample_reference.levels)[0].tolist(),
                reference=sample_reference,
            )
            for name, sample in record.samples.items()
            if (sample_reference := reference.samples.get(name))
        ],
    )
