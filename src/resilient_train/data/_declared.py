"""The rules for an example's sizes that a policy declares, as a ``validate`` function."""

from typing import Any, Callable, Dict, List, Mapping, Optional

from resilient_train._errors import ResilientTrainError
from resilient_train._text import listed
from resilient_train._tf import tf
from resilient_train.augment._conditions import Condition, require, sentence
from resilient_train.augment._shapes import Picture
from resilient_train.data._monitor import Monitor
from resilient_train.data._validation import assertions, name_of

_USUAL_KEYS = ("image", "images")

Parts = Dict[str, Any]


def with_declared(monitor: Monitor, validate: Optional[Callable[..., Any]]) -> Optional[Callable[..., Any]]:
    """``validate`` and the policy's rules as one function. None if there is nothing to check."""
    policy = monitor.policy
    if policy.min_image_size is None and policy.mask_key is None:
        return validate

    def both(*example: Any) -> List[Any]:
        theirs = assertions(validate(*example), name_of(validate)) if validate else []
        return theirs + _checks(monitor, _parts(example[0] if len(example) == 1 else example))

    return both


def _parts(value: Any, path: str = "") -> Parts:
    """The tensors in a structure, each under its keys and positions, as in "0/images"."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, (Mapping, tuple, list)):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        prefix = path and path + "/"
        return {name: part for key, inner in items for name, part in _parts(inner, prefix + str(key)).items()}
    return {path or "image": value} if isinstance(value, tf.Tensor) else {}


def _checks(monitor: Monitor, parts: Parts) -> List[Any]:
    policy = monitor.policy
    pictures = {name: part for name, part in parts.items() if _may_be_picture(part)}
    if not pictures:
        message = (
            "Policy.min_image_size and mask_key check nothing in an input that is batched before it is decoded, or "
            "has no image. Its examples hold {}."
        )
        monitor.ledger.warn_once(message.format(_described(parts)))
        return []
    mask_name = policy.mask_key and _named("mask_key", policy.mask_key, pictures, parts)
    if policy.image_key:
        image_name = _named("image_key", policy.image_key, pictures, parts)
    else:
        image_name = _plain_image({name: part for name, part in pictures.items() if name != mask_name}, parts)
    image = Picture(image_name, parts[image_name])
    sides = image.has_sides((policy.min_image_size,) * 2, (None, None))
    conditions = [image.is_usable(), *[_by("min_image_size", condition) for condition in sides]]
    if mask_name:
        mask = Picture(mask_name, parts[mask_name])
        conditions += [mask.is_usable(), _by("mask_key", mask.matches(image, scaled=False))]
    return [require(conditions)]


def _may_be_picture(tensor: Any) -> bool:
    return tensor.dtype != tf.string and tensor.shape.ndims in (None, 2, 3)


def _named(field: str, key: str, pictures: Parts, parts: Parts) -> str:
    found = [key] if key in pictures else [name for name in pictures if name.endswith("/" + key)]
    if len(found) != 1:
        raise ResilientTrainError(
            "Policy.{} is {!r}, which names {} of rank 2 or 3. Choose among the parts of an example: {}.".format(
                field, key, "several tensors" if found else "no tensor", _described(parts)
            )
        )
    return found[0]


def _plain_image(pictures: Parts, parts: Parts) -> str:
    """The one that is called so, or the only one that can be, or else the features of a (features, labels) pair."""
    called_so = [name for name in pictures if name.rpartition("/")[2] in _USUAL_KEYS]
    with_channels = [name for name, part in pictures.items() if part.shape.ndims != 2]
    for found in (called_so, list(pictures), [name for name in pictures if name == "0"], with_channels):
        if len(found) == 1:
            return found[0]
    raise ResilientTrainError(
        "It is not plain which part of an example is its image. Set Policy.image_key to one of: {}.".format(
            _described(parts)
        )
    )


def _described(parts: Parts) -> str:
    return listed(["{} {}".format(name, _shape(part)) for name, part in sorted(parts.items())], 30) or "no tensor"


def _shape(tensor: Any) -> str:
    if tensor.shape.ndims is None:
        return "of unknown shape"
    return "[{}]".format(", ".join("?" if side is None else str(side) for side in tensor.shape.as_list()))


def _by(field: str, condition: Condition) -> Condition:
    return Condition(condition.holds, lambda: sentence("{} (Policy.{})", condition.explain(), field))
