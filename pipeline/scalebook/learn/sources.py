"""Open the sources that a config names."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scalebook.config import PARTITIONS, Config, Partition
from scalebook.errors import ConfigError
from scalebook.learn.scan import training_contract
from scalebook.read import frames
from scalebook.read.contract import Contract, Use
from scalebook.read.files import DataFile, find_files, unchanged
from scalebook.read.source import Source


@dataclass(frozen=True)
class Sources:
    main: Source
    apart: dict[Partition, Source]  # rows that are already set apart

    @classmethod
    def open(
        cls,
        config: Config,
        frame: Any = None,
        assume_raw: bool = False,
        found: Mapping[str, list[DataFile]] | None = None,
    ) -> "Sources":
        """`found` gives the files of each key of [data], in place of a search."""

        def source(key: str, contract: Contract) -> Source:
            files = found[key] if found else find_files(getattr(config.data, key), config.folder)
            with unchanged(files):
                return Source.of_files(files, contract, config.data)

        contract, data, columns = training_contract(config, assume_raw), config.data, config.columns
        if frame is not None:
            main = Source.of_table(frames.as_table(frame, contract.names), contract, data)
        elif data.source:
            main = source("source", contract)
        else:
            raise ConfigError("the config names no data", "Set data.source or, in Python, pass data=frame.")
        # Which features these rows must have is known only once constant columns are dropped.
        extras = [name for name in (columns.target, columns.weight) if name is not None]
        uses: list[tuple[str, Use]] = [(name, "number") for name in (*columns.numeric, *extras)]
        uses += [(name, "category") for name in columns.categorical]
        later = Contract((), tuple(uses), columns.units, raw=contract.raw)
        apart = {role: source(role, later) for role in PARTITIONS[1:] if getattr(data, role)}
        training = {file.path.resolve() for file in main.files}
        for file in apart["validation"].files if "validation" in apart else ():
            if file.path.resolve() in training:
                raise ConfigError(
                    f"{file.location} is in both data.source and data.validation",
                    "Validation rows must be apart from the training rows. Narrow one of the two.",
                )
        return cls(main, apart)

    @cached_property
    def counts(self) -> dict[Partition, int]:
        """Of the rows that are already set apart."""
        return {role: source.count() for role, source in self.apart.items()}

    @property
    def files(self) -> list[DataFile]:
        return [file for source in (self.main, *self.apart.values()) for file in source.files]
