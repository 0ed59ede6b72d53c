"""Devices. There is no hardware: IPUs are acquired from a simulated system."""

import gc
import operator
import random
import re
import weakref
from collections.abc import Mapping

from popart._enums import DeviceConnectionType, DeviceSelectionCriterion, DeviceType, SyncPattern
from popart._errors import popart_exception
from popart._options import SessionOptions

_SYSTEM_IPUS = 64
_SYSTEM_TILES = 1472

# The simulator's chip for each version, and its tiles. It has no IPU21, and Mk2 is the nearest.
_VERSIONS = {
    "ipu1": ("mk1", 1216),
    "ipu2": ("mk2", _SYSTEM_TILES),
    "ipu21": ("mk2", _SYSTEM_TILES),
    "bow": ("bow", _SYSTEM_TILES),
}

# The devices of the simulated system: each run of 2^k IPUs that starts at a multiple of 2^k.
_SYSTEM = [
    range(first, first + 2**power)
    for power in range(_SYSTEM_IPUS.bit_length())
    for first in range(0, _SYSTEM_IPUS, 2**power)
]
_attached: "weakref.WeakSet[DeviceInfo]" = weakref.WeakSet()


class DeviceInfo:
    """Comes from a DeviceManager. As a context manager, it detaches on exit."""

    __module__ = "popart"

    def __init__(
        self,
        type: DeviceType,
        ipus: int = 1,
        tiles: int = 1,
        version: str = "ipu2",
        id: int = 0,
        connection: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> None:
        self._type = type
        self._ipus = ipus
        self._tiles = tiles
        self._version = version
        self._id = id
        self._connection = connection
        self._occupies = set(_SYSTEM[id] if type == DeviceType.Ipu else ())

    @property
    def type(self) -> DeviceType:
        return self._type

    @property
    def id(self) -> int:
        return self._id

    @property
    def numIpus(self) -> int:
        return self._ipus

    @property
    def tilesPerIPU(self) -> int:
        return self._tiles

    @property
    def ipuVersion(self) -> str:
        return self._version

    @property
    def connectionType(self) -> DeviceConnectionType:
        return self._connection

    @property
    def driverIds(self) -> list[int]:
        return sorted(self._occupies)

    @property
    def isAttached(self) -> bool:
        return self in _attached

    def attach(self) -> bool:
        """False if it is offline, or if another attached device has one of its IPUs."""
        if self._connection == DeviceConnectionType.Never or not self._is_free():
            return False
        _attached.add(self)
        return True

    def tryAttachUntilTimeout(self) -> bool:
        return self.attach()

    def detach(self) -> None:
        _attached.discard(self)

    def __enter__(self) -> "DeviceInfo":
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def __repr__(self) -> str:
        return f"DeviceInfo({self._type.name}, id={self._id}, numIpus={self._ipus})"

    def _is_free(self) -> bool:
        return not any(
            other is not self and other._occupies & self._occupies for other in _attached
        )


def backend_of(
    device: DeviceInfo, options: SessionOptions
) -> tuple[str, dict[str, int | float | str]]:
    """The backend that runs a session, and its settings."""
    if device.type == DeviceType.Cpu:
        return "cpu", {}
    proportion = str(options.matmulOptions.get("availableMemoryProportion", "0.6"))
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", proportion):
        raise popart_exception(f"availableMemoryProportion must be a number, not '{proportion}'")
    convolution_partials = str(options.convolutionOptions.get("partialsType", ""))
    return f"ipu_sim:{_VERSIONS[device.ipuVersion][0]}", {
        "ipus": device.numIpus,
        "tiles": device.tilesPerIPU,
        "io_tiles": options.numIOTiles if options.numIOTiles < device.tilesPerIPU else 0,
        "memory_proportion": float(proportion),
        "half_partials": int(options.partialsTypeMatMuls.lower() == "half"),
        "half_convolution_partials": int(convolution_partials.lower() == "half"),
        "stochastic_rounding": int(options.enableStochasticRounding),
        "nan_on_overflow": int(options.engineOptions.get("debug.nanOverflowMode") == "true"),
        "floating_point_checks": int(options.enableFloatingPointChecks),
    }


def _count(options: Mapping[str, object], key: str, default: int) -> int:
    text = str(options.get(key, default))
    if not text.isdecimal() or int(text) < 1:
        raise popart_exception(f"The device option {key} must be a positive integer, not '{text}'")
    return int(text)


def _described(type: DeviceType, options: Mapping[str, object]) -> DeviceInfo:
    version = str(options.get("ipuVersion", "ipu2"))
    if version not in _VERSIONS:
        raise popart_exception(f"Unknown ipuVersion '{version}'; use {' or '.join(_VERSIONS)}")
    offline = type == DeviceType.OfflineIpu
    return DeviceInfo(
        type,
        _count(options, "numIPUs", 1),
        _count(options, "tilesPerIPU", _VERSIONS[version][1]),
        version,
        connection=DeviceConnectionType.Never if offline else DeviceConnectionType.Always,
    )


def _first_free(devices: list[DeviceInfo]) -> DeviceInfo | None:
    if devices and devices[0].connectionType != DeviceConnectionType.Always:
        return next(filter(DeviceInfo._is_free, devices), devices[0])
    if not any(map(DeviceInfo._is_free, devices)):
        gc.collect()  # A device that the program has dropped may still be attached.
    return next(filter(DeviceInfo.attach, devices), None)


class DeviceManager:
    __module__ = "popart"

    def createCpuDevice(self) -> DeviceInfo:
        """It runs any number of virtual graphs and replicas."""
        return DeviceInfo(DeviceType.Cpu)

    def createIpuModelDevice(self, options: Mapping[str, object]) -> DeviceInfo:
        return _described(DeviceType.IpuModel, options)

    def createSimDevice(self, options: Mapping[str, object]) -> DeviceInfo:
        return _described(DeviceType.Sim, options)

    def createOfflineIPUDevice(self, opts: Mapping[str, object]) -> DeviceInfo:
        """A session on it compiles, but cannot run."""
        return _described(DeviceType.OfflineIpu, opts)

    def enumerateDevices(
        self,
        pattern: SyncPattern = SyncPattern.Full,
        numIpus: int = 1,
        deviceType: DeviceType = DeviceType.Ipu,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        tilesPerIPU: int = 0,
    ) -> list[DeviceInfo]:
        if deviceType != DeviceType.Ipu or not 0 <= tilesPerIPU <= _SYSTEM_TILES:
            return []
        tiles = tilesPerIPU or _SYSTEM_TILES
        return [
            DeviceInfo(deviceType, len(ipus), tiles, id=id, connection=connectionType)
            for id, ipus in enumerate(_SYSTEM)
            if len(ipus) == numIpus
        ]

    def tryAcquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        selectionCriterion: DeviceSelectionCriterion = DeviceSelectionCriterion.First,
    ) -> DeviceInfo | None:
        if operator.index(numIpus) < 1 or numIpus & (numIpus - 1):
            raise popart_exception(
                f"Cannot acquire {numIpus} IPUs: the number must be a power of two"
            )
        devices = self.enumerateDevices(
            pattern, numIpus, DeviceType.Ipu, connectionType, tilesPerIpu
        )
        if selectionCriterion == DeviceSelectionCriterion.Random:
            random.SystemRandom().shuffle(devices)
        return _first_free(devices)

    def acquireAvailableDevice(
        self,
        numIpus: int = 1,
        tilesPerIpu: int = 0,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
        selectionCriterion: DeviceSelectionCriterion = DeviceSelectionCriterion.First,
    ) -> DeviceInfo:
        device = self.tryAcquireAvailableDevice(
            numIpus, tilesPerIpu, pattern, connectionType, selectionCriterion
        )
        if device is None:
            raise popart_exception(
                f"Failed to acquire a device with {numIpus} IPUs. The simulated system has "
                f"{_SYSTEM_IPUS} of {_SYSTEM_TILES} tiles each; detach those that are not in use"
            )
        return device

    def tryAcquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo | None:
        if not 0 <= id < len(_SYSTEM):
            return None
        alike = self.enumerateDevices(pattern, len(_SYSTEM[id]), DeviceType.Ipu, connectionType)
        return _first_free([device for device in alike if device.id == id])

    def acquireDeviceById(
        self,
        id: int,
        pattern: SyncPattern = SyncPattern.Full,
        connectionType: DeviceConnectionType = DeviceConnectionType.Always,
    ) -> DeviceInfo:
        device = self.tryAcquireDeviceById(id, pattern, connectionType)
        if device is None:
            raise popart_exception(f"Failed to acquire device {id}: it is in use or does not exist")
        return device

    def setOnDemandAttachTimeout(self, attachTimeout: int) -> None:
        """A hint: no other process shares the simulated system, so attaching never waits."""
        if operator.index(attachTimeout) < 0:
            raise popart_exception(f"A timeout cannot be negative, but is {attachTimeout}")
