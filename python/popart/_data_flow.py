"""What a session returns to the host, and how often."""

import operator
from collections.abc import Iterable, Mapping

from popart._enums import AnchorReturnTypeId, ExchangeStrategy, TileSet
from popart._errors import popart_exception

_KINDS = {kind.name.upper(): kind for kind in AnchorReturnTypeId}


class AnchorReturnType:
    """One of "All", "EveryN" (with a period), "Final" and "Sum", in any letter case."""

    __module__ = "popart"

    def __init__(
        self,
        anchorReturnTypeId: str,
        returnPeriod: int | TileSet | None = None,
        tileSet: TileSet | ExchangeStrategy = TileSet.Compute,
        exchangeStrategy: ExchangeStrategy = ExchangeStrategy.JustInTime,
    ) -> None:
        if not isinstance(anchorReturnTypeId, str):
            raise TypeError(f"an anchor return type is a name, not {anchorReturnTypeId!r}")
        if anchorReturnTypeId.upper() not in _KINDS:
            raise popart_exception(f"Invalid anchor return type ID supplied: {anchorReturnTypeId}")
        self._kind = _KINDS[anchorReturnTypeId.upper()]

        # Without a period, the two hints may move up one position.
        self._strategy = tileSet if isinstance(tileSet, ExchangeStrategy) else exchangeStrategy
        self._tile_set = tileSet if isinstance(tileSet, TileSet) else TileSet.Compute
        if isinstance(returnPeriod, TileSet):
            self._tile_set, returnPeriod = returnPeriod, None

        periodic = self._kind == AnchorReturnTypeId.EveryN
        if periodic and returnPeriod is None:
            raise popart_exception("Must specify return period with option 'EVERYN'")
        if not periodic and returnPeriod is not None:
            raise popart_exception(
                "A return period should not be supplied for this anchor return type"
            )
        self._period = 1 if returnPeriod is None else operator.index(returnPeriod)
        if self._period <= 0:
            raise popart_exception(f"Anchor return period must be > 0, not {self._period}")

    def id(self) -> AnchorReturnTypeId:
        return self._kind

    def rp(self) -> int:
        if self._kind != AnchorReturnTypeId.EveryN:
            raise popart_exception(
                "A return period should not be supplied for this anchor return type"
            )
        return self._period

    def tileSet(self) -> TileSet:
        return self._tile_set

    def exchangeStrategy(self) -> ExchangeStrategy:
        return self._strategy

    def __repr__(self) -> str:
        period = f", {self._period}" if self._kind == AnchorReturnTypeId.EveryN else ""
        return f"AnchorReturnType({self._kind.name!r}{period})"


class DataFlow:
    """The batches in one `run`, and the anchors: a dict from id to AnchorReturnType, or ids."""

    __module__ = "popart"

    def __init__(
        self,
        batchesPerStep: int,
        anchorTensors: Mapping[str, AnchorReturnType] | Iterable[str] | None = None,
        anchorReturnType: AnchorReturnType | None = None,
        *,
        anchorIds: Iterable[str] = (),
    ) -> None:
        given = anchorIds if anchorTensors is None else anchorTensors
        if isinstance(given, str):
            raise TypeError(f"anchors are a dict or a list of ids, not the string {given!r}")
        if not isinstance(given, Mapping):
            given = dict.fromkeys(given, anchorReturnType or AnchorReturnType("All"))
        self._anchors: dict[str, AnchorReturnType] = dict(given)
        for id, art in self._anchors.items():
            if not isinstance(id, str) or not isinstance(art, AnchorReturnType):
                raise TypeError(f"an anchor is an id and an AnchorReturnType, not {(id, art)!r}")
        self.setBatchesPerStep(batchesPerStep)

    def setBatchesPerStep(self, batchesPerStep: int) -> None:
        """For the sessions that are made from now on."""
        batches = operator.index(batchesPerStep)
        if batches <= 0:
            raise popart_exception(f"'Batches per step' must be greater than zero, not {batches}")
        for id, art in self._anchors.items():
            if batches % art._period != 0:
                raise popart_exception(
                    f"Return period must be a factor of the number of batches per step, but "
                    f"'{id}' has {art._period} and batchesPerStep is {batches}"
                )
        self._batches = batches

    def anchors(self) -> list[str]:
        return list(self._anchors)

    def art(self, id: str) -> AnchorReturnType:
        if id not in self._anchors:
            raise popart_exception(f"Tensor '{id}' is not an anchor")
        return self._anchors[id]

    def batchesPerStep(self) -> int:
        return self._batches

    def nAnchors(self) -> int:
        return len(self._anchors)

    def isAnchored(self, id: str) -> bool:
        return id in self._anchors
