"""A regular package, so that a top-level `tests` package that a library installs cannot shadow it."""
