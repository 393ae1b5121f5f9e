"""A target in `dq.yaml`: where a project runs, and with which models."""

from typing import Annotated, Self

from pydantic import Field, PlainValidator, model_validator

from dq_pipeline.config.settings import OneOrMore, Settings, mistake
from dq_pipeline.models.base import MODELS, ModelSettings
from dq_pipeline.models.builtin import BuiltinSettings
from dq_pipeline.warehouse.base import WAREHOUSES, WarehouseSettings

AnyModel = Annotated[ModelSettings, PlainValidator(MODELS.read)]


class Target(Settings):
    warehouse: Annotated[WarehouseSettings, PlainValidator(WAREHOUSES.read)]
    filler: OneOrMore[AnyModel] = Field([BuiltinSettings(type="builtin")], min_length=1)
    """Cheapest first: what one leaves open, or the judge rejects, goes to the next."""
    judge: AnyModel = BuiltinSettings(type="builtin")

    @model_validator(mode="after")
    def _judge_is_another_model(self) -> Self:
        if _bare_name(self.judge) in {_bare_name(filler) for filler in self.filler} - {None}:
            problem = "a model cannot judge its own answers. Choose one that is not a filler."
            raise mistake(problem, "judge")
        return self

    @model_validator(mode="after")
    def _models_suit_the_warehouse(self) -> Self:
        for role, models in (("filler", self.filler), ("judge", [self.judge])):
            for model in models:
                if model.needs_warehouse not in (None, self.warehouse.type):
                    raise mistake(
                        f"model type `{model.type}` runs inside a `{model.needs_warehouse}` "
                        f"warehouse, and this target's is `{self.warehouse.type}`.",
                        role,
                    )
        return self


def _bare_name(model: ModelSettings) -> str | None:
    """The same model goes by `google/x` on one service and by `x` on another."""
    name = model.language_model
    return name.rstrip("/").rsplit("/")[-1].lower() if name else None
