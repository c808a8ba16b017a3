"""What an API key may do."""

from typing import Literal

# Each scope includes those before it.
KeyScope = Literal["predict", "review", "train", "admin"]
