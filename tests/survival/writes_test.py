"""Each file that holds weights appears whole or not at all."""

import contextlib
import fcntl
import itertools
import os
import random
import resource
import stat
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    FORK,
    PATIENCE,
    PopartRun,
    classifier,
    examples,
    forked,
    make_trainer,
    parse,
    run_forked,
)

import benday
import popart
from benday.models import bert

WIDTH = 20_000  # Makes files of about a megabyte, which take a moment to write.
ERRORS = (benday.Error, popart.popart_exception)
NOBODY = 65534


def of_trainers(method):
    trainers = [make_trainer(classifier(WIDTH)) for _ in range(2)]
    trainers[1].step(examples())
    return [getattr(trainer, method) for trainer in trainers]


def of_popart(method):
    return [method(PopartRun(width)) for width in [WIDTH, WIDTH + 1]]


WRITERS = {
    "save": lambda: of_trainers("save"),
    "export": lambda: of_trainers("export"),
    "modelToHost": lambda: of_popart(lambda run: run.session.modelToHost),
    "saveModelProto": lambda: of_popart(lambda run: run.builder.saveModelProto),
}


@pytest.fixture(scope="module", params=WRITERS)
def writers(request):
    """Two functions of a path, which write different contents."""
    return WRITERS[request.param]()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file"


def content_from(write, path):
    write(path)
    return path.read_bytes()


@contextlib.contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_kill_at_any_moment_leaves_the_old_file_or_the_new(writers, path):
    whole = {content_from(write, path) for write in writers}
    assert len(whole) == 2

    def write_for_ever():
        started.set()
        for write in itertools.cycle(writers):
            write(path)

    delays = random.Random(0)
    for _ in range(20):
        started = FORK.Event()
        with forked(write_for_ever) as child:
            assert started.wait(PATIENCE)
            time.sleep(delays.uniform(0, 0.04))
            assert child.is_alive()
        assert path.read_bytes() in whole
        assert len(list(path.parent.iterdir())) <= 2
    writers[0](path)
    assert list(path.parent.iterdir()) == [path]


def test_processes_may_write_one_file_at_once(writers, path):
    whole = {content_from(write, path) for write in writers}
    with forked(lambda: [writers[0](path) for _ in range(15)]) as child:
        for _ in range(15):
            assert content_from(writers[1], path) in whole
        child.join(PATIENCE)
        assert child.exitcode == 0


@pytest.mark.parametrize("share", [0, 0.5, 0.9999])
def test_a_full_disk_leaves_the_old_file(writers, path, share):
    old = content_from(writers[0], path)
    for target in [path, path.with_name("new")]:
        with pytest.raises(ERRORS, match=f"cannot write '{target}'.*too large"):  # noqa: SIM117
            with room_for(int(share * len(old))):
                writers[1](target)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_only_the_temporary_files_of_dead_writers_are_removed(tmp_path):
    dead, live, other = (
        tmp_path / name for name in [".benday-1.partial", ".benday-2.partial", "a.partial"]
    )
    for file in [dead, live, other]:
        file.write_bytes(b"half")
    with live.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        make_trainer().save(tmp_path / "run")
    assert set(tmp_path.iterdir()) == {live, other, tmp_path / "run"}


def test_a_link_stays_and_its_target_is_written(writers, path, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/second").symlink_to("real")
    path.symlink_to("disk/second")
    for write in writers:  # The first makes the target, and the second replaces it.
        assert content_from(write, tmp_path / "plain") == content_from(write, path)
        assert path.read_bytes() == (tmp_path / "disk/real").read_bytes()
    assert path.is_symlink()


def test_permissions_follow_the_umask_and_then_the_old_file(path):
    trainer, before = make_trainer(), os.umask(0o027)
    try:
        trainer.save(path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    for mode in [0o600, 0o666]:
        path.chmod(mode)
        trainer.save(path)
        assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_read_only_file_is_not_replaced(path):
    trainer = make_trainer()
    path.write_bytes(b"kept")
    path.chmod(0o444)
    path.parent.chmod(0o777)

    def save_as_a_user():
        os.chdir(path.parent)
        with contextlib.suppress(OSError):  # Only root can, and only root needs to.
            os.setuid(NOBODY)
        trainer.save("allowed")
        if not os.access(path.name, os.W_OK):
            with pytest.raises(benday.Error, match="Permission denied"):
                trainer.save(path.name)

    assert run_forked(save_as_a_user) == 0
    assert path.read_bytes() == b"kept"


def test_the_longest_name_can_be_written(tmp_path):
    path = tmp_path / ("n" * os.pathconf(tmp_path, "PC_NAME_MAX"))
    make_trainer().save(path)
    make_trainer().restore(path)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (Path.mkdir, "a folder"),
        (os.mkfifo, "not a file"),
        (lambda path: path.symlink_to(path.name), "symbolic links"),
        (lambda path: path.symlink_to("absent/file"), "No such file"),
    ],
)
def test_what_is_no_file_is_left_alone(path, make, message):
    make(path)
    before = path.lstat().st_ino
    with pytest.raises(benday.Error, match=message):
        make_trainer().save(path)
    assert path.lstat().st_ino == before


def test_model_to_host_replaces_no_file_with_weights_that_are_not_finite(path):
    run = PopartRun()
    good = content_from(run.session.modelToHost, path)
    run.x[0, 0] = np.nan
    run.step()
    with pytest.raises(popart.popart_exception, match="'w' is not finite"):
        run.session.modelToHost(path)
    assert path.read_bytes() == good
    run.session.modelToHost(path.with_name("new"))
    (stored,) = onnx.load(path.with_name("new")).graph.initializer
    assert np.isnan(onnx.numpy_helper.to_array(stored)).any()


def test_model_to_host_keeps_the_infinities_that_a_model_came_with(path):
    model = parse(
        "(float[2] x) => (float[2] y) {y = Add(x, mask)}", {"mask": np.float32([0, -np.inf])}, 11
    )
    options = popart.SessionOptions()
    options.constantWeights = False
    device = popart.DeviceManager().createCpuDevice()
    session = popart.InferenceSession(model, popart.DataFlow(1, ["y"]), device, userOptions=options)
    session.prepareDevice()
    session.weightsFromHost()
    assert content_from(session.modelToHost, path) == content_from(session.modelToHost, path)


@pytest.mark.filterwarnings("ignore:.*these weights are new")
class TestBertFolder:
    @pytest.fixture
    def loaded(self, tmp_path):
        """A checkpoint as the hub client keeps it, and weights that differ from its own."""
        sizes = bert.Config.hugging_face(
            vocab_size=500, hidden_size=8, num_hidden_layers=1, num_attention_heads=1
        )
        bert.save(bert.build(sizes, "encoder"), tmp_path / "blobs")
        (tmp_path / "blobs/tokenizer.json").write_text("{}")
        (tmp_path / "hub").mkdir()
        for blob in (tmp_path / "blobs").iterdir():
            (tmp_path / "hub" / blob.name).symlink_to(blob)
        model = bert.load(tmp_path / "hub", "classification")
        return model, tmp_path / "hub", tmp_path / "blobs"

    @staticmethod
    def contents(folder):
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    def test_links_into_a_cache_are_replaced_and_not_followed(self, loaded):
        model, hub, blobs = loaded
        before = self.contents(blobs)
        bert.save(model, hub)
        assert self.contents(blobs) == before != self.contents(hub)
        assert self.contents(hub).keys() == before.keys()

    def test_a_full_disk_replaces_no_file(self, loaded):
        model, _, blobs = loaded
        before = self.contents(blobs)
        with pytest.raises(benday.Error, match="too large"), room_for(5000):
            bert.save(model, blobs)
        assert self.contents(blobs) == before
