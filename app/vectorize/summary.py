"""Summary statistics of a record's samples, for display."""

from pydantic import BaseModel, Field

from app.core.records import Record, Sample
from app.vectorize.stack import STATS, SampleStack


class SampleSummary(BaseModel):
    count: int = Field(description="The number of values in the sample.")
    stats: dict[str, float] = Field(description=f"The statistics by name: {', '.join(STATS)}.")


def summarize_samples(record: Record) -> dict[str, SampleSummary]:
    """Summarize each sample of numbers, and each column of a vector-valued sample as `<sample>.<index>`."""
    samples: dict[str, Sample] = {}
    for name, sample in record.samples.items():
        if sample.values.ndim == 1:
            samples[name] = sample
        else:
            samples |= {
                f"{name}.{i}": Sample(column, sample.weights) for i, column in enumerate(sample.values.T)
            }
    table = SampleStack(list(samples.values())).compute_stats().tolist()
    return {
        name: SampleSummary(count=len(sample.values), stats=dict(zip(STATS, row, strict=True)))
        for (name, sample), row in zip(samples.items(), table, strict=True)
    }
