"""The anatomical sites that a dataset can state in its `site` column."""

import re

PUBIC_SYMPHYSIS = "pubic symphysis"
OTHER_SITE = "other"
_PATTERNS = {
    PUBIC_SYMPHYSIS: r"pubi[cs]|symphys",
    "auricular surface": r"auricular|sacro.?iliac",
    "acetabulum": r"acetabul",
    "iliac crest": r"iliac.crest",
    "ischial tuberosity": r"ischi[au]",
    "sternal rib end": r"(?<![a-z])ribs?(?![a-z])",
    "medial clavicle": r"clavic",
    "cranial sutures": r"suture",
    OTHER_SITE: r"^other$",
}
SITES = tuple(_PATTERNS)


def parse_site(text: str) -> str | None:
    """Return the site that `text` names, or None: a `site` column may also hold places of excavation."""
    return next((site for site, pattern in _PATTERNS.items() if re.search(pattern, text.lower())), None)
