"""Logits and their labels, laid out as in PyTorch: the classes are on axis 1."""

import layerkit as lk


def as_rows(
    owner: str, logits: lk.Array, labels: lk.Array, ignore_index: int
) -> tuple[lk.Array, lk.Array, lk.Array]:
    """Check the two against each other, and flatten them to one sample a row.

    Returns:
        The logits as ``(samples, classes)``, the labels with 0 for each ignored one, and whether
        each sample counts.
    """
    axis = min(1, logits.ndim - 1)
    if logits.dtype.kind != "f" or axis < 0 or not logits.shape[axis]:
        raise lk.InputError(
            f"{owner}: logits are floats of shape (batch, classes, ...) or (classes,), with at "
            f"least one class, not {logits.dtype} of shape {logits.shape}."
        )
    classes = logits.shape[axis]
    wanted = logits.shape[:axis] + logits.shape[axis + 1 :]
    if labels.shape != wanted:
        advice = "Give one class index per sample."
        if labels.shape == logits.shape[:-1]:
            advice = "If the classes are last, pass logits.reshape(-1, classes) and flat labels."
        raise lk.InputError(
            f"{owner}: logits of shape {logits.shape} have their classes on axis {axis}, so they "
            f"need labels of shape {wanted}, not {labels.shape}. {advice}"
        )
    labels = labels.reshape(-1).astype("int64", copy=False)
    counts = labels != ignore_index
    labels = lk.array_module(labels).where(counts, labels, 0)
    if (stray := (labels < 0) | (labels >= classes)).any():
        raise lk.InputError(
            f"{owner}: the label {int(labels[stray][0])} is out of range for {classes} classes. "
            f"Use 0 to {classes - 1}, or ignore_index = {ignore_index} to leave a sample out."
        )
    if logits.ndim > 2:
        logits = lk.array_module(logits).moveaxis(logits, 1, -1)
    return logits.reshape(-1, classes), labels, counts


def from_rows(rows: lk.Array, shape: tuple[int, ...]) -> lk.Array:
    """Lay ``(samples, classes)`` out as logits of ``shape`` are."""
    if len(shape) > 2:
        rows = lk.array_module(rows).moveaxis(rows.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
    return rows.reshape(shape)
