"""Schemas and the request handler of soft-binary classification."""

from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from app.core.validation import parse_json
from app.erml.classifier.soft_binary import (
    MEMBER_COUNT,
    VOTER_COUNT,
    Sigmoid,
    build_soft_binary_model,
    classify_documents,
    compute_density_section,
)
from app.erml.sampling.nodes import Box
from app.erml.sampling.priors import NormalPrior
from app.erml.solver.dual import Balances
from app.erml.solver.noise import IntervalNoise
from app.erml.solver.solve import Solution, solve_box_model
from app.forecast.schemas import (
    AuditedResponse,
    Bounds,
    Coefficient,
    NormalPriorInput,
    SolverDiagnostics,
    SolverOptions,
    StrictInput,
)

_MAX_FEATURES = 64
_MAX_TRAINING_DOCUMENTS = 200
_MAX_DOCUMENTS = 5000
_MAX_DRAWS = 10_000

_Row = Annotated[list[Coefficient], Field(min_length=1, max_length=_MAX_FEATURES, fail_fast=True)]
_Axis = Annotated[int, Field(ge=0, lt=_MAX_FEATURES)]


class DensitySectionInput(StrictInput):
    axes: tuple[_Axis, _Axis] = Field((0, 1), description="The two parameters that vary, counted from 0.")
    through: _Row | None = Field(None, description="A point on the plane; the mean parameters by default.")
    size: int = Field(41, ge=2, le=201, description="The number of points along each axis.")


class ClassifyRequest(SolverOptions):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {
                    "features": [
                        [0.11, 0.75, 0.08, 0.21],
                        [0.91, 0.65, 0.11, 0.81],
                        [0.57, 0.17, 0.31, 0.91],
                    ],
                    "targets": [0.18, 0.81, 0.43],
                    "bounds": [-10, 10],
                    "documents": [[0.1, 0.9, 0.1, 0.1], [0.8, 0.3, 0.2, 0.7]],
                    "section": {"axes": [0, 1], "through": [0, 0, 0.5, 0.5], "size": 21},
                }
            ]
        }
    )

    features: list[_Row] = Field(
        min_length=1,
        max_length=_MAX_TRAINING_DOCUMENTS,
        fail_fast=True,
        description="The training documents. For more than a few dozen, train the learner `erml` instead.",
    )
    targets: list[Annotated[float, Field(ge=0, le=1)]] = Field(
        max_length=_MAX_TRAINING_DOCUMENTS,
        fail_fast=True,
        description="Each document's probability of class 1. Hard labels of 0 and 1 need a `noise_bound`.",
    )
    bounds: Bounds = Field((-10, 10), description="The range of every parameter.")
    alpha: float = Field(1, gt=0, le=1e6, description="The sigmoid's steepness.")
    delta: Coefficient = Field(0, description="The sigmoid's midpoint.")
    documents: list[_Row] = Field(
        [], max_length=_MAX_DOCUMENTS, fail_fast=True, description="The documents to classify."
    )
    prior: NormalPriorInput | None = Field(None, description="The parameters' prior; uniform by default.")
    draws: int | None = Field(
        None,
        ge=1,
        le=_MAX_DRAWS,
        description="Classify by this many random draws, as the paper does, and return them. "
        "By default, predictions are integrated over the whole density.",
    )
    section: DensitySectionInput | None = Field(
        None, description="Requests the parameters' density on a plane."
    )

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        if len(self.targets) != len(self.features):
            raise ValueError(f"{len(self.targets)} targets for {len(self.features)} rows of features")
        width = len(self.features[0])
        rows = {f"features[{index}]": row for index, row in enumerate(self.features)}
        rows |= {f"documents[{index}]": row for index, row in enumerate(self.documents)}
        if self.section and self.section.through:
            rows["section.through"] = self.section.through
        for name, row in rows.items():
            if len(row) != width:
                raise ValueError(f"{name} has {len(row)} numbers, but features[0] has {width}")
        if self.section and (max(self.section.axes) >= width or len(set(self.section.axes)) < 2):
            raise ValueError(f"section.axes must be two different parameters below {width}")
        lower, upper = self.bounds
        if self.section and not all(lower <= value <= upper for value in self.section.through or ()):
            raise ValueError("section.through must lie within the bounds")
        if self.prior and not lower <= self.prior.mean <= upper:
            raise ValueError("prior.mean must lie within the bounds")
        return self


class DocumentPrediction(BaseModel):
    probability: float = Field(description="The probability of class 1: the ensemble's mean output.")
    agreement: float = Field(description="The fraction of members that vote for class 1. Not a probability.")


class DensitySection(BaseModel):
    axes: tuple[int, int]
    through: list[float]
    x: list[float]
    y: list[float]
    density: list[list[float]] = Field(description="The joint density on the plane, indexed `[y][x]`.")


class ClassifyResponse(SolverDiagnostics):
    mean_parameters: list[float]
    predictions: list[DocumentPrediction] = Field(description="One for each item of `documents`.")
    draws: list[list[float]] | None = None
    section: DensitySection | None = None


def handle_classify_request(body: bytes) -> AuditedResponse:
    request = parse_json(ClassifyRequest, body)
    rng = np.random.default_rng(request.seed)
    features, sigmoid = np.array(request.features), Sigmoid(request.alpha, request.delta)
    count, width = features.shape
    noise = request.build_noise(count) or IntervalNoise.from_half_widths(np.zeros(count))
    model = build_soft_binary_model(
        features,
        Balances(np.array(request.targets), noise),
        Box(*(np.full(width, float(end)) for end in request.bounds)),
        sigmoid,
        NormalPrior(request.prior.mean, request.prior.deviation) if request.prior else None,
    )
    solution = solve_box_model(model, request.solver, rng)
    members = solution.sample_members(MEMBER_COUNT, rng)
    members = (
        members.resample_points(request.draws, rng)
        if request.draws
        else members.thin_points(VOTER_COUNT, rng)
    )
    votes = classify_documents(members, np.reshape(request.documents, (-1, width)), sigmoid)
    response = ClassifyResponse(
        **dict(SolverDiagnostics.from_solution(solution)),
        mean_parameters=solution.mean_parameters.tolist(),
        predictions=[
            DocumentPrediction(probability=probability, agreement=agreement)
            for probability, agreement in zip(*votes, strict=True)
        ],
        draws=members.points.tolist() if request.draws else None,
        section=_build_section(solution, request.section) if request.section else None,
    )
    return response.model_dump_json(exclude_none=True), {"predictions": votes.probability.tolist()}


def _build_section(solution: Solution, section: DensitySectionInput) -> DensitySection:
    through = np.array(section.through or solution.mean_parameters)
    x, y, density = compute_density_section(solution, section.axes, through, section.size)
    return DensitySection(
        axes=section.axes, through=through.tolist(), x=x.tolist(), y=y.tolist(), density=density.tolist()
    )
