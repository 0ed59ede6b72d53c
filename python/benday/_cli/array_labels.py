"""Works out what the labels of an .npz file ask a model to learn, and gives them the right form."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benday._arrays import Array, Arrays
from benday._checks import Error
from benday._cli.heads import IGNORED, Choice, Head, choose_classes, extended, marks_no_label
from benday._cli.labels import ClassIndex, label_key
from benday._cli.models import MULTI_LABEL, REGRESSION, SINGLE_LABEL, Value
from benday._cli.output import counted, listed, note

_CROSS_ENTROPY, _BINARY = "cross_entropy", "binary_cross_entropy"
_MOST_UNUSED_CLASSES = 1000  # With more gaps than this, integers are ids and not positions.

Files = dict[Path, Arrays]  # The training data comes first.
Shape = list[int | str]


def settle_labels(
    files: Files, head: Head, output: Value, loss: str | None, wanted: int | None, is_new: bool
) -> tuple[str, Choice]:
    """The loss and the last layer, which `is_new` if it is untrained. Changes the `files`."""
    chosen, choice = _settle(files, head, output, loss, wanted, is_new)
    stays = head.width and (choice.kept or not choice.new_width)
    if loss or chosen != _CROSS_ENTROPY or head.problem != MULTI_LABEL or not stays:
        return chosen, choice
    for arrays in files.values():  # The classes stay independent, although each row has one.
        labels = arrays["labels"].reshape(len(arrays["labels"]), -1)
        if labels.shape[1] == 1:
            flags = labels == np.arange(choice.new_width or head.width or 0)
            labels = np.where(labels == IGNORED, IGNORED, flags).astype(np.int8)
        arrays["labels"] = _with_ones(labels, output.shape or [])
    return _BINARY, choice


def _settle(
    files: Files, head: Head, output: Value, loss: str | None, wanted: int | None, is_new: bool
) -> tuple[str, Choice]:
    path, labels = next((path, arrays["labels"]) for path, arrays in files.items())
    if labels.dtype.kind in "SU":
        return _settle_names(files, head, loss, wanted)
    for each, arrays in files.items():
        _check_numbers(arrays["labels"], each)

    shape = output.shape or []
    one_for_each_row = labels.size == len(labels)
    gives_features = len(shape) == 3 and output.width() is None and one_for_each_row
    needs_layer = not wanted and (is_new or gives_features)
    if wanted or needs_layer:
        width = wanted or (None if one_for_each_row else labels.shape[-1])
        # The output as it will be, where "" stands for a number of classes yet to be counted.
        if one_for_each_row or labels.shape[1:] == (width,):
            shape = ["", width or ("" if _are_classes(labels, head, loss) else 1)]
        else:
            shape, needs_layer = [], False
    for_each_score = _fits(shape, labels)
    if loss in ("mse", "l1") or (not loss and head.problem == REGRESSION):
        chosen = loss or "mse"
    elif for_each_score:
        if one_for_each_row and _are_two_classes(labels, head):
            return _settle_names(files, head, loss, wanted or (1 if needs_layer else None))
        chosen = loss or _loss_for_scores(labels, head, path)
    elif shape or labels.dtype.kind != "f" or loss:
        chosen = loss or _CROSS_ENTROPY
    else:
        chosen = _CROSS_ENTROPY if _are_classes(labels, head, loss) else "mse"

    if chosen == _CROSS_ENTROPY and not for_each_score and (shape or labels.dtype.kind != "f"):
        return _settle_indices(files, Head() if needs_layer else head, shape, wanted, needs_layer)
    for each, arrays in files.items():
        if chosen == _BINARY:
            wrong = (arrays["labels"] < 0) & (arrays["labels"] != IGNORED) | (arrays["labels"] > 1)
            _refuse_any(wrong, arrays["labels"], each, f"but {_BINARY} needs 0 to 1")
        if chosen == _CROSS_ENTROPY and for_each_score:
            arrays["labels"] = arrays["labels"].astype(np.float32)
        if for_each_score and not one_for_each_row:
            arrays["labels"] = _with_ones(arrays["labels"], shape)
    return chosen, Choice([], wanted or (labels[0].size if needs_layer else None))


def _refuse_any(wrong: Array, labels: Array, path: Path, reason: str) -> None:
    if wrong.any():
        place = tuple(np.argwhere(wrong)[0])
        label = labels[place].item()
        raise Error(f"'{path}' has the label {label!r} at index {place[0]}, {reason}")


def _check_numbers(labels: Array, path: Path) -> None:
    if labels.dtype.kind not in "biuf" or not labels.size:
        raise Error(
            f"the labels in '{path}' must be numbers, not {labels.dtype}{list(labels.shape)}"
        )
    _refuse_any(~np.isfinite(labels), labels, path, "which is not finite")


def _fits(shape: Shape, labels: Array) -> bool:
    """Whether the labels have this shape, but for the rows and any axes of size 1."""
    declared = [size for size in shape[1:] if size != 1]
    actual = [size for size in labels.shape[1:] if size != 1]
    return (
        bool(shape)
        and len(declared) == len(actual)
        and all(isinstance(a, str) or a == b for a, b in zip(declared, actual, strict=True))
    )


def _with_ones(labels: Array, shape: Shape) -> Array:
    """With the axes of size 1 that a `shape` which it fits has, and no others."""
    if not _fits(shape, labels):
        return labels
    sizes = (size for size in labels.shape[1:] if size != 1)
    return labels.reshape(len(labels), *(1 if size == 1 else next(sizes) for size in shape[1:]))


def _are_classes(labels: Array, head: Head, loss: str | None) -> bool:
    """Floats are if they are 0, 1 and so on, as numpy.loadtxt reads them."""
    if loss or head.problem == REGRESSION:
        return loss == _CROSS_ENTROPY
    values = np.unique(labels)
    is_range = len(values) > 1 and np.array_equal(values, np.arange(len(values)))
    return labels.dtype.kind != "f" or is_range


def _are_two_classes(labels: Array, head: Head) -> bool:
    """Other than 0 and 1, which need no names."""
    values = set(np.unique(labels).tolist())
    if values <= {0, 1, IGNORED}:
        return False
    if head.classes:
        return all(
            f"{value:.0f}" in ClassIndex(head.classes) and value % 1 == 0 for value in values
        )
    return len(values) == 2 and (labels.dtype.kind != "f" or values == {-1, 1})


def _loss_for_scores(labels: Array, head: Head, path: Path) -> str:
    """For a label beside each score."""
    values = set(np.unique(labels)[:4].tolist())
    is_float = labels.dtype.kind == "f"
    is_binary = values - {IGNORED} <= {0, 1} and (len(values) > 1 or not is_float)
    if labels.min() >= 0 and (head.ends_in("softmax") or head.problem == SINGLE_LABEL):
        axes = [axis for axis in range(1, labels.ndim) if labels.shape[axis] > 1]
        if any(np.allclose(labels.sum(axis, np.float32), 1, atol=1e-2) for axis in axes):
            return _CROSS_ENTROPY
    if values == {-1, 0, 1} and (not is_float or head.problem or head.activation):
        raise Error(
            f"the label -1 in '{path}' may be a value, or may mark a missing one; give --loss mse, "
            f"or write {IGNORED} for those that are missing"
        )
    return _BINARY if is_binary or head.problem == MULTI_LABEL else "mse"


def _spelled(labels: Array, path: Path) -> tuple[list[str], Array]:
    """The distinct labels as text, and for each label its position among them."""
    values, inverse = np.unique(labels, return_inverse=True)
    try:
        words = [v.decode() if isinstance(v, bytes) else str(v) for v in values.tolist()]
    except UnicodeDecodeError as error:
        raise Error(f"'{path}' has the label {error.object!r}, which is not UTF-8") from None
    return words, inverse.reshape(labels.shape)


def _settle_names(
    files: Files, head: Head, loss: str | None, wanted: int | None
) -> tuple[str, Choice]:
    """For labels that are the names of classes, and not their positions."""
    path, labels = next((path, arrays["labels"]) for path, arrays in files.items())
    if loss in ("mse", "l1"):
        raise Error(f"the labels in '{path}' are words, and {loss} needs numbers")
    words, inverse = _spelled(labels, path)
    mark = marks_no_label(head, words, wanted, path)
    usable = {index for index, word in enumerate(words) if word.strip() and label_key(word) != mark}
    names = [words[index] for index in inverse.ravel().tolist() if index in usable]
    choice = choose_classes(head, names, wanted, path)
    if not (wanted or head.classes) and choice.new_width == head.width:
        choice = replace(choice, new_width=None)  # Its classes have no names to differ by.
    if wanted not in (None, choice.new_width):
        raise Error(f"--num-classes is {wanted}, but these labels need {choice.new_width}")
    needed = _BINARY if choice.one_score else _CROSS_ENTROPY
    if loss not in (None, needed):
        raise Error(f"the labels in '{path}' are the names of classes, which need {needed}")
    known = ClassIndex(choice.classes)
    for each, arrays in files.items():
        words, inverse = _spelled(arrays["labels"], each)
        missing = [IGNORED if label_key(word) == mark else -1 for word in words]
        positions = [known.get(word) for word in words]
        found = np.where([at is None for at in positions], missing, [at or 0 for at in positions])
        reason = f"not one of the classes {listed(choice.classes)}"
        _refuse_any(found[inverse] == -1, arrays["labels"], each, reason)
        arrays["labels"] = found[inverse.reshape(-1) if inverse.size == len(inverse) else inverse]
    return needed, choice


def _settle_indices(
    files: Files, head: Head, shape: Shape, wanted: int | None, needs_layer: bool
) -> tuple[str, Choice]:
    path, labels = next((path, arrays["labels"]) for path, arrays in files.items())
    # The trainer chooses among the axes that fit. Only what they agree on is checked here.
    rests = {axis: shape[:axis] + shape[axis + 1 :] for axis in range(1, len(shape))}
    axes = [axis for axis in rests if shape[axis] != 1 and _fits(rests[axis], labels)]
    sizes = {shape[axis] for axis in axes}
    count = size if len(sizes) == 1 and isinstance(size := sizes.pop(), int) else wanted
    for each, arrays in files.items():
        if arrays["labels"].dtype.kind == "f":
            _refuse_any(arrays["labels"] % 1 != 0, arrays["labels"], each, "which is no class")

    values = [int(value) for value in np.unique(labels).tolist() if value != IGNORED]
    words = list(map(str, values))
    one_for_each_row = labels.size == len(labels)
    mark = None
    if one_for_each_row or count == len(values) - 1:
        mark = marks_no_label(replace(head, width=count), words, wanted, path)
    values = [value for value in values if value != mark] or [0]
    known = ClassIndex(head.classes)
    renumbered = any(known.by_name(word) not in (None, int(word)) for word in words)
    are_ids = needs_layer and values[-1] - len(values) > _MOST_UNUSED_CLASSES
    is_scale = values[0] < 0 and (needs_layer or len(values) == count)
    if one_for_each_row and (renumbered or are_ids or is_scale):
        return _settle_names(files, head, _CROSS_ENTROPY, wanted)

    choice = Choice([], wanted)
    if needs_layer:
        count = max(values[-1] + 1, 2)
        choice = Choice([], count)
    elif count and not wanted and one_for_each_row and values != list(range(1, count + 1)):
        beyond = [value for value in values if value >= count]
        if beyond and beyond == list(range(count, count + len(beyond))) and beyond != values:
            names = head.classes or [str(index) for index in range(count)]
            choice = extended(names, list(map(str, beyond)))
            count += len(beyond)
    for each, arrays in files.items():
        found = arrays["labels"]
        skipped = (found == IGNORED) | (found == (IGNORED if mark is None else mark))
        if count:
            wrong = ((found < 0) | (found >= count)) & ~skipped
            _refuse_any(wrong, found, each, f"but the classes are 0 to {count - 1}")
        if mark == -1 and skipped.any():
            note(f"{each}: -1 stands for no label, in {counted(int(skipped.sum()), 'place')}")
        found = found.astype(np.int64)
        found[skipped] = IGNORED
        arrays["labels"] = _with_ones(found, rests[axes[0]]) if len(axes) == 1 else found
    return _CROSS_ENTROPY, choice
