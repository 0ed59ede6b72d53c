"""InferenceSession and TrainingSession."""

import copy
import dataclasses
import operator
import os
from collections.abc import Sequence

import benday
from benday import _job, _native
from benday._arrays import Array
from benday._report import parse_report
from popart import _dialect, _executable, _external, _ir_json, _losses, _strategy
from popart._data_flow import DataFlow
from popart._devices import DeviceInfo
from popart._enums import DeviceConnectionType, DeviceType, IrSerializationFormat
from popart._errors import popart_exception, popart_runtime_error, translated
from popart._host_weights import HostWeights
from popart._lock import SessionLock
from popart._logging import getLogger
from popart._optimizers import Optimizer
from popart._options import SessionOptions
from popart._patterns import Patterns
from popart._program import Objective, Program
from popart._runner import Runner
from popart._step_io import IStepIO, PyWeightsIO
from popart._tensor_info import InputShapeInfo, TensorInfo

_log = getLogger("session")


def _expect(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of the type {kind.__name__}, not {type(value).__name__}")


def _with_losses(model: _native.Model, losses: Sequence[_losses.Loss]) -> _native.Model:
    for loss in losses:
        _expect("each of losses", loss, _losses.Loss)
        model = loss._added_to(model)
    return model


class Session:
    """What the two kinds of session share. Calls from several threads take turns."""

    __module__ = "popart"

    def __init__(
        self,
        model: _native.Model,
        flow: DataFlow,
        objective: Objective | None,
        device: DeviceInfo,
        shapes: InputShapeInfo | None,
        patterns: Patterns | None,
        options: SessionOptions | None,
        name: str,
    ) -> None:
        shapes = InputShapeInfo() if shapes is None else shapes
        patterns = Patterns() if patterns is None else patterns
        options = SessionOptions() if options is None else options
        _expect("dataFlow", flow, DataFlow)
        _expect("deviceInfo", device, DeviceInfo)
        _expect("inputShapeInfo", shapes, InputShapeInfo)
        _expect("patterns", patterns, Patterns)
        _expect("userOptions", options, SessionOptions)
        training = objective is not None
        if not training and flow.nAnchors() == 0:
            raise popart_exception("User must specify an anchor tensor when doing inference.")
        patterns._check_mandatory()
        _strategy.check_options(options, training)

        self._name = name
        self._flow = flow = copy.copy(flow)
        self._device = device
        self._options = options = dataclasses.replace(options)  # Assignment copies each field.
        self._constant = options.constantWeights and not training
        with _strategy.in_popart_words(options):
            self._program = Program(model, flow, objective, device, copy.deepcopy(shapes), options)
            with_state = not options.disableOptimizerStateTensorStreams
            self._host = HostWeights(model, self._program, with_state)
        self._runner = Runner(
            self._program, flow.batchesPerStep(), options.syntheticDataMode, training
        )
        self._lock = SessionLock()
        self._prepared = False
        self._has_run = False
        self._weights_sent = False
        if self._constant and self._program.variables:  # Programs need not send constant weights.
            with translated():
                self._host.to_device()
            self._weights_sent = True
        _log.debug(f"'{name}' trains {len(self._program.trained)} tensors on {device}")

    @property
    def dataFlow(self) -> DataFlow:
        return self._flow

    @property
    def replicationFactor(self) -> int:
        return self._program.strategy.local_replicas

    @property
    def accumulationFactor(self) -> int:
        return self._program.strategy.micro_batches

    def prepareDevice(self, loadEngine: bool = True) -> None:
        """Compiles, and with `loadEngine` attaches to the device."""
        self._report_progress(0)
        plan = self._plan()
        self._prepared = True
        self._report_progress(self._options.compilationProgressTotal)
        _log.info(f"'{self._name}' is compiled, and takes\n{plan}")
        if loadEngine and self._device.connectionType == DeviceConnectionType.Always:
            self.loadEngineAndConnectStreams()

    def compileAndExport(self, filename: str | os.PathLike[str]) -> None:
        """Compiles, even for an offline device, and writes a file for loadExecutable."""
        self.prepareDevice(loadEngine=False)
        _executable.export(filename, self._description())

    def loadExecutable(self, filename: str | os.PathLike[str]) -> None:
        """Refuses a file that another program wrote. The weights are the session's own."""
        _executable.check(filename, self._description())
        self.prepareDevice(loadEngine=False)

    def loadEngineAndConnectStreams(self) -> None:
        self._connect("loadEngineAndConnectStreams")

    def initAnchorArrays(self) -> dict[str, Array]:
        """Zeros, with the leading axes [batch, micro-batch, replica] that are longer than 1."""
        return self._runner.anchor_arrays()

    def getInfo(self, id: str) -> TensorInfo:
        with _strategy.in_popart_words(self._options):
            type = self._program.tensor_type(id)
        return TensorInfo(type.dtype, type.shape)

    def getTensorIds(self) -> set[str]:
        """Those that can be anchored."""
        with self._lock, _strategy.in_popart_words(self._options):
            return self._program.tensor_ids()

    getAllTensorIds = getTensorIds

    def run(self, stepio: IStepIO, debugName: str = "") -> None:
        """Runs batchesPerStep batches. In training, each is one weight update."""
        _expect("stepio", stepio, IStepIO)
        with self._lock, translated(popart_runtime_error):
            self._connect("run")
            if self._program.variables and not self._weights_sent:
                raise popart_runtime_error(
                    "Must call weightsFromHost before run as the session has weights that have "
                    "not been copied to the device"
                )
            _job.together(self._program.ranks.job, lambda: self._runner.run(stepio))
            self._has_run = True

    def getCycleCount(self, id: str = "") -> int:
        """The simulator's estimate for one run, without host transfers."""
        if not self._options.instrumentWithHardwareCycleCounter:
            raise popart_exception(
                "SessionOption 'instrumentWithHardwareCycleCounter' must be set to measure the "
                "cycle count"
            )
        if self._device.type == DeviceType.Cpu:
            raise popart_exception("getCycleCount needs a simulated IPU, not the CPU device")
        if id:
            raise popart_exception(f"Only the whole run has a cycle count, not '{id}'")
        if not self._has_run:
            raise popart_runtime_error("Must call run before getCycleCount.")
        with self._lock, translated():
            return self._runner.cycles()

    def profile(self) -> benday.Report:
        """Where time and memory go, even if the model does not fit. Not part of PopART."""
        with self._lock, _strategy.in_popart_words(self._options):
            return parse_report(self._runner.report(), f"PopART session '{self._name}'")

    @translated()
    def weightsFromHost(self) -> None:
        """Copies the host's weights and optimizer state to the device."""
        with self._lock:
            self._connect("weightsFromHost")
            self._host.to_device()
            self._weights_sent = True

    @translated()
    def weightsToHost(self) -> None:
        """Copies the device's weights and optimizer state to the host."""
        with self._lock:
            self._require_prepared("weightsToHost")
            if self._weights_sent:
                self._host.from_device()

    def readWeights(self, weightsIo: PyWeightsIO) -> None:
        """Fills the arrays from the host's copy, which weightsToHost refreshes."""
        with self._lock:
            self._host.read(weightsIo)

    def writeWeights(self, weightsIo: PyWeightsIO) -> None:
        """Changes the host's copy, which weightsFromHost sends."""
        self._require_variables("writeWeights")
        with self._lock:
            self._host.write(weightsIo)

    def resetHostWeights(
        self,
        modelProtoOrFilename: _dialect.ModelSource,
        ignoreWeightsInModelWithoutCorrespondingHostWeight: bool = False,
    ) -> None:
        """Takes the host's copy from a model. Call weightsFromHost before the next run."""
        self._require_variables("resetHostWeights")
        model = _dialect.load(modelProtoOrFilename)
        with self._lock:
            self._host.reset(model, ignoreWeightsInModelWithoutCorrespondingHostWeight)
            self._weights_sent = False

    @translated()
    def modelToHost(self, fn: str | os.PathLike[str]) -> None:
        """Writes the model with the device's weights, and the optimizer's state."""
        with self._lock:
            if self._weights_sent:
                self._host.from_device()
            self._host.save(fn)

    def updateExternallySavedTensorLocations(
        self, fromLocation: _external.FileName, toLocation: _external.FileName
    ) -> None:
        """Copies that file, so that the next modelToHost writes to the copy."""
        with self._lock:
            self._host.places = _external.relocated(self._host.places, fromLocation, toLocation)

    @translated()
    def broadcastWeights(self, rootRank: int = 0) -> None:
        """Gives every process the weights and optimizer state of one. All must call it."""
        if not 0 <= operator.index(rootRank) < self._program.ranks.count:
            raise popart_exception(f"The job has no rank {rootRank}")
        with self._lock:
            if self._weights_sent:
                self._host.from_device()
            self._host.broadcast(rootRank)
            if self._weights_sent:
                self._host.to_device()

    def setRandomSeed(self, seedValue: int) -> None:
        if not 0 <= operator.index(seedValue) < 1 << 64:
            raise popart_exception(f"A seed must be from 0 to 2^64 - 1, not {seedValue}")
        if self._runner.is_random:
            self._require_prepared("setRandomSeed")
        with self._lock:
            self._runner.set_seed(operator.index(seedValue))

    def getRandomSeed(self) -> int:
        """The seed with which setRandomSeed would continue from this point."""
        with self._lock:
            return self._runner.seed()

    @translated()
    def _serializeIr(self, format: IrSerializationFormat) -> str:
        _expect("format", format, IrSerializationFormat)
        return _ir_json.render(self._program)

    def _plan(self) -> benday.Plan:
        program = self._program
        with _strategy.in_popart_words(self._options):
            return benday.Plan(*program.native.plan(program.task, program.placeholders))

    @translated()
    def _dump_ir(self, after: str = "") -> str:
        """The text of the IR after the named pass, by default the last."""
        return self._program.native.dump_ir(self._program.task, self._program.placeholders, after)

    def _description(self) -> str:
        """All that decides the program, but for the values of variables and the IPUs to spare."""
        backend, settings = self._program.backend
        anchors = sorted((anchor.id, repr(anchor.art)) for anchor in self._program.anchors)
        device = backend, settings | {"ipus": 0}
        return repr(
            (device, self._flow.batchesPerStep(), anchors, self._program.strategy, self._dump_ir())
        )

    def _report_progress(self, done: int) -> None:
        if self._options.compilationProgressLogger is not None:
            self._options.compilationProgressLogger(done, self._options.compilationProgressTotal)

    def _require_prepared(self, method: str) -> None:
        if not self._prepared:
            raise popart_runtime_error(f"prepareDevice must be called before {method}")

    def _require_variables(self, method: str) -> None:
        if self._constant:
            raise popart_exception(
                f"Cannot call {method} when constantWeights is set: the weights are compiled in"
            )

    def _connect(self, method: str) -> None:
        self._require_prepared(method)
        if not self._device.isAttached and not self._device.attach():
            raise popart_runtime_error(
                f"Failed to attach to {self._device} for {method}: it is offline or in use"
            )


class InferenceSession(Session):
    __module__ = "popart"

    def __init__(
        self,
        fnModel: _dialect.ModelSource,
        dataFlow: DataFlow,
        deviceInfo: DeviceInfo,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "inference",
        *,
        losses: Sequence[_losses.Loss] = (),
    ) -> None:
        model = _with_losses(_dialect.load(fnModel), losses)
        super().__init__(
            model, dataFlow, None, deviceInfo, inputShapeInfo, patterns, userOptions, name
        )


class TrainingSession(Session):
    """`loss` is the id of a tensor with one element. Older programs give `losses` instead."""

    __module__ = "popart"

    def __init__(
        self,
        fnModel: _dialect.ModelSource,
        dataFlow: DataFlow,
        loss: str | _losses.Loss | None = None,
        optimizer: Optimizer | None = None,
        deviceInfo: DeviceInfo | None = None,
        inputShapeInfo: InputShapeInfo | None = None,
        patterns: Patterns | None = None,
        userOptions: SessionOptions | None = None,
        name: str = "training",
        *,
        losses: Sequence[_losses.Loss] = (),
    ) -> None:
        if isinstance(loss, _losses.Loss):
            losses = [loss, *losses]
            loss = None
        model = _with_losses(_dialect.load(fnModel), losses)
        if loss is None and len(losses) == 1:
            loss = losses[0].output(0)
        if not isinstance(loss, str):
            raise TypeError(f"loss must be the id of one tensor, not {loss!r}")
        if optimizer is None or deviceInfo is None:
            raise TypeError("TrainingSession() needs an optimizer and a deviceInfo")
        _expect("optimizer", optimizer, Optimizer)
        objective = Objective(loss, copy.deepcopy(optimizer))
        super().__init__(
            model, dataFlow, objective, deviceInfo, inputShapeInfo, patterns, userOptions, name
        )

    @translated()
    def updateOptimizerFromHost(self, optimizer: Optimizer) -> None:
        """Changes the values that are not constant, from the next run on. All state is kept."""
        with self._lock:
            if self._program.hyperparameters:
                self._program.hyperparameters.replace(copy.deepcopy(optimizer))
