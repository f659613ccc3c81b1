"""What the caller of `read` asked for."""

import dataclasses
from typing import Any

from ortho_jax.data.manifest import Account
from ortho_jax.data.options import MAX_IMAGES, ReadOptions
from ortho_jax.data.preparation import Preparation


@dataclasses.dataclass(frozen=True)
class Request:
    """The arguments of `read`, and the account that the reading fills in."""

    options: ReadOptions
    labelled: bool | None = True
    limit: int = MAX_IMAGES
    preparation: Preparation | None = None
    account: Account = dataclasses.field(default_factory=Account)

    @property
    def as_released(self) -> bool:
        """Whether the cases are for a classifier of release 0.1."""
        return self.preparation is not None and self.preparation.version == 1

    def with_options(self, **changes: Any) -> Request:
        """Returns the same request with other options."""
        return dataclasses.replace(self, options=dataclasses.replace(self.options, **changes))
