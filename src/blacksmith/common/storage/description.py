"""What a run is: its id, its settings, and the digests of the files that those name."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict, field_validator

from blacksmith.common.storage.record import FORMAT
from blacksmith.common.upgrade import completed_settings


class _Named(BaseModel):
    name: str


class _NeededSettings(BaseModel):
    data: _Named
    model: _Named
    method: _Named
    epsilon: float
    seed: int
    epochs: int | None = None
    batch_size: int


class Description(BaseModel):
    """The content of a run's settings.json. An exported model's has further keys."""

    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    run_id: str
    settings: dict[str, Any]  # as plain data, since validating all of them needs torch
    contents: dict[str, str]
    model_code: dict[str, Any] | None = None  # the CodeBundle of a user's own model
    parent: str | None = None  # the name of the run that `init` gives
    revision: int | None = None  # of the rules that judge the run; None up to release 0.2

    @field_validator("settings")
    @classmethod
    def _checked_and_completed(cls, settings: dict[str, Any]) -> dict[str, Any]:
        _NeededSettings.model_validate(settings)
        return completed_settings(settings)

    def as_json(self) -> bytes:
        return json.dumps(self.model_dump(exclude_none=True), indent=1).encode()

    @property
    def method(self) -> str:
        return self.settings["method"]["name"]

    @property
    def norm(self) -> str:
        return self.settings["norm"]

    @property
    def epsilon(self) -> float:
        return self.settings["epsilon"]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def batch_size(self) -> int:
        return self.settings["batch_size"]

    @property
    def is_from_elsewhere(self) -> bool:
        return "epochs" not in self.settings
