"""The service's settings, read from `SAMPLEWISE_*` environment variables."""

from pathlib import Path
from typing import Self
from urllib.parse import quote, unquote

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from app.core.errors import InvalidInput

MEBIBYTE = 2**20


def _count_usable_cores() -> int:
    """Return the core count, limited by the process's affinity and its container's CPU quota."""
    # Imported lazily: it imports numpy, which must load after `limit_native_threads`.
    from joblib import cpu_count

    return int(cpu_count())


def format_sqlite_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path))}"


def _locate_database(store: Path) -> Path:
    path = store / "samplewise.db"
    # Version 0.1.0 parsed the path as a URL, so that `%41` or `?` in it put the database elsewhere.
    parsed_path = Path(unquote(str(path).partition("?")[0]))
    is_displaced = not path.exists() and (store / "files").exists() and parsed_path.is_file()
    return parsed_path if is_displaced else path


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SAMPLEWISE_", env_ignore_empty=True)

    store: str = "./models_store"
    database_url: str = ""
    path_prefix: str = Field("", pattern=r"^(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*/?$")
    processes: PositiveInt = Field(default_factory=_count_usable_cores)
    queue_per_process: PositiveInt = 16
    time_limit_seconds: PositiveFloat = 120
    stall_limit_seconds: PositiveFloat = 30
    max_json_bytes: PositiveInt = 64 * MEBIBYTE
    max_upload_bytes: PositiveInt = 4096 * MEBIBYTE
    max_dataset_bytes: PositiveInt = 50 * 1024 * MEBIBYTE
    match_retention_days: float = Field(30, gt=0, le=36_500)

    @property
    def store_is_local(self) -> bool:
        return "://" not in self.store

    @property
    def store_location(self) -> str:
        """The store's absolute path or URL."""
        return str(Path(self.store).expanduser().resolve()) if self.store_is_local else self.store

    @field_validator("path_prefix")
    @classmethod
    def _remove_trailing_slash(cls, path_prefix: str) -> str:
        return path_prefix.removesuffix("/")

    @model_validator(mode="after")
    def _default_to_sqlite_in_the_store(self) -> Self:
        if not self.database_url:
            if not self.store_is_local:
                raise ValueError(
                    "a remote SAMPLEWISE_STORE cannot hold the database: set SAMPLEWISE_DATABASE_URL"
                )
            self.database_url = format_sqlite_url(_locate_database(Path(self.store_location)))
        return self


def load_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        # Omit the values from the message: a database URL contains a password.
        lines = [
            "".join(f"SAMPLEWISE_{str(name).upper()}: " for name in finding["loc"]) + finding["msg"]
            for finding in error.errors()
        ]
        raise InvalidInput("; ".join(lines), code="invalid_settings") from None
