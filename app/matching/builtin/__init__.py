"""The models that ship with Samplewise."""

from pathlib import Path

SCAN_MATCH_PATH = Path(__file__).with_name("scan-match.model")
