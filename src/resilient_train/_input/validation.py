"""Turns ``validate`` and the policy's rules for an example's sizes into a map function that fails on a bad example."""

from typing import Any, Callable, Dict, List, Mapping, Optional, Sequence

from resilient_train._errors import ResilientTrainError
from resilient_train._input.context import GraphInputs
from resilient_train._text import listed
from resilient_train._tf import datasets, tf
from resilient_train._tf.datasets import nest
from resilient_train.augment._conditions import Condition, Picture, require, sentence


def assertions(outcome: Any, name: str) -> List[Any]:
    """What must run for a check to take place. A lone bool is the answer; any other tensor carries assertions."""
    if isinstance(outcome, bool) or (isinstance(outcome, tf.Tensor) and outcome.dtype == tf.bool):
        return [tf.Assert(tf.reduce_all(outcome), ["{} returned False for this example".format(name)])]
    if isinstance(outcome, (list, tuple, dict)):
        parts = outcome.values() if isinstance(outcome, dict) else outcome
        return [op for part in parts if part is not None for op in _needed(part, name)]
    if outcome is None:
        raise TypeError(
            "{} returned None, so it would check nothing. Return a bool tensor, an assertion op, or tensors that "
            "depend on assertions.".format(name)
        )
    return [outcome.values if isinstance(outcome, tf.SparseTensor) else outcome]


def _needed(part: Any, name: str) -> List[Any]:
    """A bool tensor inside a structure is an example's own flag, or a mask, and no answer."""
    return [part] if isinstance(part, tf.Tensor) else assertions(part, name)


def after(checks: List[Any], value: Any) -> Any:
    """``value``, once ``checks`` have run."""
    with tf.control_dependencies(checks):
        if isinstance(value, tf.SparseTensor):
            return tf.SparseTensor(value.indices, tf.identity(value.values), value.dense_shape)
        return tf.identity(value) if isinstance(value, tf.Tensor) else value


def name_of(validate: Callable[..., Any]) -> str:
    return "validate={}".format(getattr(validate, "__name__", "..."))


def checked(validate: Callable[..., Any], is_tuple: bool) -> Callable[..., Any]:
    def check(*args: Any) -> Any:
        checks = assertions(validate(*args), name_of(validate))
        return nest.map_structure(lambda value: after(checks, value), args if is_tuple else args[0])

    return check


_USUAL_KEYS = ("image", "images")

Parts = Dict[str, Any]


def with_declared(context: GraphInputs, validate: Optional[Callable[..., Any]]) -> Optional[Callable[..., Any]]:
    """``validate`` and the policy's rules as one function. None if there is nothing to check."""
    if not _has_rules(context):
        return validate

    def both(*example: Any) -> List[Any]:
        theirs = assertions(validate(*example), name_of(validate)) if validate else []
        return theirs + _checks(context, _parts_of(example))

    return both


def before_cutting(context: GraphInputs, dataset: Any) -> Any:
    """For the input of a ``flat_map``. Patches all have one size, whatever was wrong with the image they come from.

    The parts may not have their final names here, and the mask may still be resized. So this stops no run: it checks
    what it can tell, and asks only for the same aspect ratio.
    """
    if not _has_rules(context) or datasets.is_batched(dataset):
        return dataset
    if not any(_has_channels(*part) for part in zip(*datasets.flat_layout(dataset))):
        return dataset

    def validate(*example: Any) -> List[Any]:
        pictures = {name: part for name, part in _parts_of(example).items() if _may_be_picture(part)}
        policy = context.policy
        masks = _matching(policy.mask_key, pictures)
        others = {name: part for name, part in pictures.items() if name not in masks}
        images = _matching(policy.image_key, others) or _plain_images(others)
        if len(images) != 1 or not _has_channels(pictures[images[0]].dtype, pictures[images[0]].shape):
            return []
        if policy.mask_key and not masks and list(_parts_of(example)) == list(pictures) == ["0", "1"]:
            masks = [name for name in pictures if name not in images and pictures[name].shape.ndims == 3]
        return [_required(context, pictures, images[0], masks[0] if len(masks) == 1 else None, scaled=True)]

    return dataset.map(datasets.without_autograph(checked(validate, datasets.yields_tuples(dataset))))


def _has_rules(context: GraphInputs) -> bool:
    return context.policy.min_image_size is not None or context.policy.mask_key is not None


def _has_channels(dtype: Any, shape: Any) -> bool:
    return dtype != tf.string and shape.ndims == 3 and shape.as_list()[2] in (1, 3, 4)


def _parts_of(arguments: Sequence[Any]) -> Parts:
    return _parts(arguments[0] if len(arguments) == 1 else arguments)


def _parts(value: Any, path: str = "") -> Parts:
    """The tensors in a structure, each under its keys and positions, as in "0/images"."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, (Mapping, tuple, list)):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        prefix = path and path + "/"
        return {name: part for key, inner in items for name, part in _parts(inner, prefix + str(key)).items()}
    return {path or "image": value} if isinstance(value, tf.Tensor) else {}


def _checks(context: GraphInputs, parts: Parts) -> List[Any]:
    policy = context.policy
    pictures = {name: part for name, part in parts.items() if _may_be_picture(part)}
    if not pictures:
        message = (
            "Policy.min_image_size and mask_key check nothing in an input that is batched before it is decoded, or "
            "has no image. Its examples hold {}."
        )
        context.ledger.warn_once(message.format(_described(parts)))
        return []
    mask = _named("mask_key", policy.mask_key, pictures, parts) if policy.mask_key else None
    if policy.image_key:
        images = [_named("image_key", policy.image_key, pictures, parts)]
    else:
        images = _plain_images({name: part for name, part in pictures.items() if name != mask})
    if not images:
        message = "It is not plain which part of an example is its image. Set Policy.image_key to one of: {}."
        raise ResilientTrainError(message.format(_described(parts)))
    return [_required(context, pictures, images[0], mask, scaled=False)]


def _required(context: GraphInputs, pictures: Parts, image_name: str, mask_name: Optional[str], scaled: bool) -> Any:
    image = Picture(_called("image", image_name), pictures[image_name])
    sides = image.has_sides((context.policy.min_image_size,) * 2, (None, None))
    conditions = [image.is_usable(), *[_by("min_image_size", condition) for condition in sides]]
    if mask_name:
        mask = Picture(_called("mask", mask_name), pictures[mask_name])
        conditions += [mask.is_usable(), _by("mask_key", mask.matches(image, scaled))]
    return require(conditions)


def _called(role: str, name: str) -> str:
    return role if name.isdigit() else name


def _may_be_picture(tensor: Any) -> bool:
    return tensor.dtype != tf.string and tensor.shape.ndims in (None, 2, 3)


def _matching(key: Optional[str], pictures: Parts) -> List[str]:
    return [key] if key and key in pictures else [name for name in pictures if key and name.endswith("/" + key)]


def _named(field: str, key: str, pictures: Parts, parts: Parts) -> str:
    found = _matching(key, pictures)
    if len(found) != 1:
        raise ResilientTrainError(
            "Policy.{} is {!r}, which names {} of rank 2 or 3. Choose among the parts of an example: {}.".format(
                field, key, "several tensors" if found else "no tensor", _described(parts)
            )
        )
    return found[0]


def _plain_images(pictures: Parts) -> List[str]:
    """The one that is called so, or the only one that can be, or the first of a pair. Empty if that is not plain."""
    called_so = [name for name in pictures if name.rpartition("/")[2] in _USUAL_KEYS]
    with_channels = [name for name, part in pictures.items() if part.shape.ndims != 2]
    guesses = (called_so, list(pictures), [name for name in pictures if name == "0"], with_channels)
    return next((found for found in guesses if len(found) == 1), [])


def _described(parts: Parts) -> str:
    return listed(["{} {}".format(name, _shape(part)) for name, part in sorted(parts.items())], 30) or "no tensor"


def _shape(tensor: Any) -> str:
    if tensor.shape.ndims is None:
        return "of unknown shape"
    return "[{}]".format(", ".join("?" if side is None else str(side) for side in tensor.shape.as_list()))


def _by(field: str, condition: Condition) -> Condition:
    return Condition(condition.holds, lambda: sentence("{} (Policy.{})", condition.explain(), field))
