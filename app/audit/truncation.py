"""The size limit of an audit entry's `answer`."""

import hashlib
import json
from bisect import bisect_right
from itertools import accumulate

from pydantic import JsonValue

MAX_ANSWER_BYTES = 32 * 1024


def _encode_json(value: JsonValue) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def truncate_result(answer: JsonValue) -> JsonValue:
    """Shorten the lists in the object `answer` if its JSON exceeds `MAX_ANSWER_BYTES`.

    The added field `truncated` has the `count` and `sha256` of each whole list, as compact JSON.
    """
    if not isinstance(answer, dict) or len(_encode_json(answer)) <= MAX_ANSWER_BYTES:
        return answer
    lists = {name: value for name, value in answer.items() if isinstance(value, list)}
    shortened: dict[str, JsonValue] = {}
    truncated: dict[str, JsonValue] = {}
    for name, items in lists.items():
        # Half of the limit is left for the other fields, whose schemas limit their size.
        max_bytes = MAX_ANSWER_BYTES // 2 // len(lists)
        ends = list(accumulate(len(_encode_json(item)) + 1 for item in items[:max_bytes]))
        if (count := bisect_right(ends, max_bytes)) < len(items):
            shortened[name] = items[:count]
            truncated[name] = {"count": len(items), "sha256": hashlib.sha256(_encode_json(items)).hexdigest()}
    return answer | shortened | {"truncated": truncated} if truncated else answer
