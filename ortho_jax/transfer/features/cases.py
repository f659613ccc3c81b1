"""All that is known of a case, as blocks of features: its slices, sequences, measurements and covariates."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ortho_jax.data.dataset import Dataset
from ortho_jax.errors import InputError, listing
from ortho_jax.transfer.features.covariates import Covariate
from ortho_jax.transfer.recipes.blocks import Block, Features

if TYPE_CHECKING:  # A table of features needs no JAX.
    from ortho_jax.transfer.features.extractor import Extractor

log = logging.getLogger(__name__)

_Columns = tuple[Block, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Layout:
    """What the training cases had, and so what every later case must give.

    Attributes:
      sequences: the name of each scan of a case.
      volumes: whether each sequence has several slices in any case.
      measurements: names from `Dataset.measurements`.
      table_columns: the names of ready-made features.
    """

    sequences: tuple[str, ...] = ("",)
    volumes: tuple[bool, ...] = (False,)
    measurements: tuple[str, ...] = ()
    table_columns: tuple[str, ...] = ()
    covariates: tuple[Covariate, ...] = ()

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undoes `dataclasses.asdict`."""
        fields = {name: tuple(values) for name, values in stored.items()}
        fields["covariates"] = tuple(
            Covariate(own["name"], tuple(own["levels"]), own["log_offset"]) for own in stored["covariates"]
        )
        return cls(**fields)


@dataclasses.dataclass
class CaseFeatures:
    """Turns each case of a `Dataset` into one row of `Features`.

    There is a block for each sequence, and one each for raw intensities, sizes and covariates.

    Attributes:
      extractor: a `FeatureExtractor`, for the images. None for a table of ready-made features.
      covariates: the columns of the data's table to add.
      layout: set by `fit`.
    """

    extractor: "Extractor | None"
    covariates: Sequence[str] = ()
    layout: Layout | None = None

    def fit(self, data: Dataset) -> Self:
        """Notes which sequences, measurements and categories the cases have. It never looks at their labels."""
        positions = range(len(data.sequences))
        self.layout = Layout(
            sequences=data.sequences,
            volumes=tuple(any(stacks[position].count > 1 for stacks in data.stacks) for position in positions),
            measurements=tuple(data.measurements),
            table_columns=data.feature_names,
            covariates=tuple(Covariate.from_cells(name, data.column(name)) for name in dict.fromkeys(self.covariates)),
        )
        return self

    def transform(self, data: Dataset) -> Features:
        """Returns the cases' features, in the columns that `fit` laid out."""
        if self.layout is None:
            raise InputError("Call fit on the training cases before transform.")
        covariates = _covariates(data, self.layout.covariates)  # First, so that a bad cell stops it at once.
        main = self._images(data, self.layout) if self.extractor else [_table(data, self.layout.table_columns)]
        blocks, columns = zip(*main, *_measurements(data, self.layout.measurements), *covariates, strict=True)
        values = columns[0] if len(columns) == 1 else np.concatenate(columns, axis=1, dtype=columns[0].dtype)
        return Features(values, blocks)

    def describe(self) -> str:
        """Returns sentences on the features for a paper's methods section."""
        assert self.layout is not None
        sentences = [self.extractor.describe() if self.extractor else "The table's own columns were the features."]
        if any(self.layout.volumes):
            sentences.append(
                "A volume gave each feature's mean and maximum over the slices of its region, at most 64, "
                "and its mean over the middle half of them."
            )
        if len(self.layout.sequences) > 1:
            sentences.append("Each sequence was a block of features.")
        if any(name.startswith("intensity/") for name in self.layout.measurements):
            sentences.append("Statistics of the raw intensities in the region were a further block.")
        if any(name.startswith("size/") for name in self.layout.measurements):
            sentences.append("The logarithms of the outlined structures' sizes were a further block.")
        if self.layout.covariates:
            sentences.append(
                "The covariates were a further block, with an indicator for each category, and the logarithm of any "
                "that was skewed and never negative."
            )
        return " ".join(sentences)

    def _images(self, data: Dataset, layout: Layout) -> list[_Columns]:
        from ortho_jax.transfer.features.extraction import SLICE_SUMMARIES

        assert self.extractor is not None
        if data.feature_names:
            raise InputError("A network needs images, but the data is a table of features.")
        if len(data.sequences) < len(layout.sequences):
            raise InputError(f"Each case needs the sequences {listing(layout.sequences)}. Name them in --path_column.")
        columns = []
        for position, (name, is_volume) in enumerate(zip(layout.sequences, layout.volumes, strict=True)):
            # A model of single pictures takes one picture of a volume, too.
            source = data if is_volume or position > 0 else dataclasses.replace(data, stacks=())
            views = self.extractor.extract([source.stack(index, position) for index in range(len(data))])
            summaries = SLICE_SUMMARIES if is_volume else SLICE_SUMMARIES[:1]
            values = [view.summary(summary) for summary in summaries for view in views]
            parts = tuple(width for view in views for width in view.widths) * len(summaries)
            columns.append((Block(name or "image", "image", parts), np.hstack(values)))
        return columns


def _table(data: Dataset, names: Sequence[str]) -> _Columns:
    position_of = {name: position for position, name in enumerate(data.feature_names)}
    if missing := [name for name in names if name not in position_of]:
        raise InputError(f"This classifier takes a table of features, and the data lacks {listing(missing)}.")
    return Block("features", "table", (len(names),)), data.features[:, [position_of[name] for name in names]]


def _measurements(data: Dataset, names: Sequence[str]) -> list[_Columns]:
    """Returns the raw intensities, and the sizes as logarithms, so that a linear model can take their ratios."""
    columns = []
    for prefix, block_name in (("intensity/", "intensities"), ("size/", "sizes")):
        own = [name for name in names if name.startswith(prefix)]
        if not own:
            continue
        values = np.column_stack([_measurement(data, name) for name in own])
        if lacking := int(np.isnan(values).all(1).sum()):
            log.warning("%d of %d cases have no %s, which count as blank.", lacking, len(data), block_name)
        block = Block(block_name, "measurement", (len(own),))
        columns.append((block, np.log1p(values) if block_name == "sizes" else values))
    return columns


def _measurement(data: Dataset, name: str) -> np.ndarray:
    """Returns one measurement of each case. A structure that no mask of these cases holds has the size 0."""
    if name in data.measurements:
        return data.measurements[name]
    values = np.full(len(data), np.nan)
    if name.startswith("size/"):
        sequence, quantity = name.split("/")[1], name.rpartition("/")[2]
        for other, sizes in data.measurements.items():
            if other.startswith(f"size/{sequence}/") and other.endswith(f"/{quantity}"):
                values[np.isfinite(sizes)] = 0
    return values


def _covariates(data: Dataset, covariates: Sequence[Covariate]) -> list[_Columns]:
    if not covariates:
        return []
    block = Block("covariates", "covariate", tuple(covariate.width for covariate in covariates))
    return [(block, np.hstack([covariate.encode(data.column(covariate.name)) for covariate in covariates]))]
