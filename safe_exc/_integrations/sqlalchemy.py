"""With ``hide_parameters=True``, SQLAlchemy keeps parameters out of a message, but holds them."""

from typing import Any

from ..integrations import hide_from_json


@hide_from_json("sqlalchemy")
def hidden_parameters(exc: Any) -> list[str]:
    return ["params"] if vars(exc).get("hide_parameters") else []
