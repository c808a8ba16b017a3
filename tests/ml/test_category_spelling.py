import pytest

from app.ml.features.schema import FeatureSpec, encode_feature


@pytest.mark.parametrize(
    ("value", "expected"), [("new\u00a0york", 0), ("New  York\u200b", 0), (12, 1), ("12,0", 1), ("F", 2)]
)
def test_prediction_accepts_spellings_that_training_unifies(value, expected):
    spec = FeatureSpec(name="site", type="category", categories=["New York", "12.0", "f."])
    codes, is_unknown = encode_feature(spec, [value])
    assert (codes[0], is_unknown[0]) == (expected, False)
