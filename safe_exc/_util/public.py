"""Pickle our classes by their public names, which every release has."""

import pkgutil
from typing import Any


class PublicName:
    """Stands for a class as the callable of a reduction."""

    def __init__(self, cls: type) -> None:
        self.cls = cls

    def __call__(self, *args: Any) -> Any:
        return self.cls(*args)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"safe_exc:{self.cls.__name__}",)
