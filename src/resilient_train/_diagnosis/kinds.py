"""The kinds of finding, each with its remedy. ``check`` and ``report`` both group by this table."""

import re
from typing import NamedTuple, Optional


class Kind(NamedTuple):
    code: str
    title: str
    remedy: str
    #: Recognises the kind in an error of TensorFlow's, or of the rules that run in its graph.
    pattern: str = ""
    #: False for a warning, which leaves the data usable and the exit status 0.
    is_fault: bool = True


_CONVERTER = " Then write the records again."

# fmt: off
_TABLE = (
    Kind("unreadable", "Cannot be read", "Check the permissions, and the disk or the connection to the storage."),
    Kind("not_records", "No TFRecord file", "Replace each of these files, or leave it out."),
    Kind("missing_shard", "Missing shard", "Copy or write the shard again. Training would go on without its examples."),
    Kind("damaged_range", "Damaged bytes", "Get the file again if you can. Otherwise keep its intact records."),
    Kind("record_too_large", "Record too large", "If records of that size are meant, raise --max-record-bytes."),
    Kind("not_example", "No Example or SequenceExample",
         "Write the record again. For other messages, check has --framing-only.", r"Could not parse example input"),
    Kind("wrong_feature", "Feature missing, or of another type or length",
         "Write every record in the same way. If a feature is meant to be optional or to vary in length, tell check so "
         "with --varying.",
         r"is required but could not be found|Data types don't match|Can't parse serialized Example"),
    Kind("not_finite", "NaN or infinity in a feature",
         "Unless the pipeline replaces such values, the loss becomes NaN. Correct it, or leave the example out.",
         r"NonFiniteError|holds NaN|NaN or infinity in"),
    Kind("odd_image", "Image of another size or number of channels than the rest",
         "Convert it, unless the pipeline resizes each image and decodes with a fixed number of channels."),
    Kind("label_out_of_range", "Label outside the classes",
         "Correct the label. Classes count from 0, so labels that count from 1 need one class more. For a label that "
         "is not trained on, check has --ignore-label.", r"Received a label value of|labels? value of .* outside"),
    Kind("id_out_of_range", "Id past the end of a table or a vocabulary",
         "Correct the id, or make the table larger.", r"indices\[[\d,]*\] = -?\d+ is not in"),
    Kind("mask_out_of_range", "Mask with values outside the classes",
         "Save the mask as a grey PNG whose values are the classes. For a value that is not trained on, check has "
         "--ignore-label.", r"`labels` out of bound"),
    Kind("unbatchable", "Example that does not fit its batch",
         "Give it the shape of the others, or resize or pad in the pipeline.",
         r"Cannot batch tensors with different|Cannot add tensor to the batch|Attempted to pad to a smaller size"),
    Kind("crash", "Example that ends the process", "A native decoder crashes on it. Convert it, or leave it out."),
    Kind("fails_in_pipeline", "Example that fails in the pipeline",
         "Correct it, or leave it out. A protected run skips it."),
    Kind("input_stops", "The input cannot go on",
         "A real run would stop here too. Correct this, and try again: the rest has not been checked."),
    Kind("blamed", "Left out by a run", "The run's report says more. Correct the example where it is made."),
    Kind("box_not_finite", "Box with NaN or infinity",
         "Look for a division by a width or height of 0." + _CONVERTER, r"a coordinate is NaN"),
    Kind("box_in_pixels", "Box in pixels",
         "Divide x by the width and y by the height." + _CONVERTER, r"seems to be in pixels"),
    Kind("box_outside", "Box outside the image",
         "Check that width and height are those of the image, and not swapped." + _CONVERTER, r"coordinate is outside"),
    Kind("box_inverted", "Box with a minimum above its maximum",
         "Sort the two corners: some tools store a box as it was dragged." + _CONVERTER, r"minimum is above"),
    Kind("unequal_lists", "Boxes and labels of unequal number",
         "Give each box four coordinates and one class." + _CONVERTER, r"but the number of boxes is|have lengths \["),
    Kind("class_not_in_label_map", "Class not in the label map",
         "Add the class to the label map, or correct it in the annotations. Case and spaces count.",
         r"not in the label map|label map has no such id"),
    Kind("class_out_of_range", "Class 0, or past the number of classes",
         "Number the classes from 1 as in the label map, and set num_classes to the highest.", r"but classes go from"),
    Kind("wrong_declared_size", "Declared size is not the image's",
         "The boxes were probably scaled by the wrong size. Take it from the image itself." + _CONVERTER,
         r"the record declares \["),
    Kind("too_many_pixels", "Image too large to decode",
         "Scale the image down. If its header is right and there is memory for it, raise --max-pixels.",
         r"more than the limit of"),
    Kind("unsuitable_image", "Image format that detection cannot use",
         "Convert the image to JPEG or PNG.", r"the detection API does not decode"),
    Kind("undecodable_image", "Image that cannot be decoded", "Get the image again, convert it, or leave it out.",
         r"cannot decode the image|(?i:invalid (jpeg|png|gif)|jpeg::|unknown image file format|unable to decode bytes)"
         r"|Expected image \(|Input is empty|Input shorter than"),
    Kind("too_small", "Image too small", "Leave the image out, or pad it. For check, the limit is --min-size.",
         r"must be at least \d+ pixels|paddings must be (less|no greater) than"),
    Kind("missing_file", "File that does not exist", "Correct the path, or take it off the list.",
         r"No such file or directory"),
    Kind("image_root", "Paths that lead to no image", "Give the folder that the paths count from, with --image-root."),
    Kind("bad_row", "Row with a value missing or mistyped", "Correct the row, or remove it."),
    Kind("annotation", "Annotation that cannot be read", "Correct the file, or save it again from the labelling tool."),
    Kind("unpaired", "Image without a label, or the reverse",
         "Give the two the same name before the ending, or remove the odd one."),
    Kind("mismatched", "Label of another shape than its image", "Draw or export the label again, from this image.",
         r"must have the (aspect ratio|height and width) of the image"),
    Kind("list", "List that cannot be read", "Correct the file, and check again."),
    Kind("config", "Mistake in the config", "Correct the file, and check again."),
    Kind("label_map", "Mistake in the label map", "Correct it, and check again: no class text was looked up."),
    Kind("num_classes", "num_classes does not fit", "Set num_classes to the highest id in the label map."),
    Kind("input_path", "Input that does not exist", "Correct input_path in the config."),
    Kind("fine_tune_checkpoint", "Fine-tune checkpoint that cannot be used",
         "Set fine_tune_checkpoint to the prefix of a valid checkpoint, or remove the line."),
    Kind("bad_checkpoint", "Checkpoint that cannot be restored",
         "Fetch it again from a backup. In a model directory, repair sets it aside if a run would trip over it."),
    Kind("non_finite_checkpoint", "Checkpoint with NaN or infinite weights",
         "Go back to an earlier one, as repair does, and look at the learning rate and the annotations."),
    Kind("state_file", "Checkpoint state file", "Run repair on the directory. It writes the file again."),
    Kind("no_good_checkpoint", "Nothing to resume from",
         "Restore a checkpoint from a backup. To start from step 0, use an empty directory."),

    Kind("clipped_box", "Box a little outside the image",
         "A protected run clips it. To be exact, clip to [0, 1] when writing the records.", is_fault=False),
    Kind("empty_box", "Box without area",
         "Remove it. A box coder that takes the log of its size gets infinity.", is_fault=False),
    Kind("exif_rotation", "EXIF rotation",
         "TensorFlow ignores it, and many labelling tools do not. If the labels were drawn on the turned picture, save "
         "the image upright.", is_fault=False),
    Kind("label_contradicts_text", "Class label and class text disagree",
         "The detection API goes by the text. Check that this is the label map of these records.", is_fault=False),
    Kind("scaled_label", "Label that is scaled",
         "That is fine if the pipeline resizes both to one size.", is_fault=False),
    Kind("gif", "GIF image",
         "tf.image.decode_image gives it rank 4. Convert it, or use rt.augment.decode_image.", is_fault=False),
    Kind("uneven_feature", "Feature that differs between groups of records",
         "Look for a misspelt name, or files from two converters. If it is meant, name it with --varying.",
         is_fault=False),
    Kind("not_finite_batch", "Batch with NaN or infinity",
         "Unless the model replaces such values, the loss becomes NaN. In record files, check names the example.",
         is_fault=False),
    Kind("no_batch", "Input without a whole batch",
         "Check the file pattern and the filters. If there are fewer examples than a batch, only repeating fills one.",
         is_fault=False),
    Kind("run_warning", "Warning of the run", "A real run meets this too.", is_fault=False),
    Kind("not_checked", "Not checked", "Whatever is wrong there has not been found.", is_fault=False),
    Kind("compressed", "Compressed, though its name does not say so",
         "A protected run reads it. Stock TensorFlow needs compression_type, or the plain copy that repair writes.",
         is_fault=False),
    Kind("label_map_encoding", "Label map that is not plain UTF-8",
         "Save it again as UTF-8 without a byte order mark before you train.", is_fault=False),
    Kind("label_map_name", "Name that the label map gives twice",
         "Give each class one name of its own, unless the records have no class text.", is_fault=False),
    Kind("flaky_read", "Bad on the first read, intact on the second",
         "Nothing is lost, but the storage or the memory of this machine is unreliable.", is_fault=False),
)
# fmt: on

KINDS = {kind.code: kind for kind in _TABLE}


def kind_of(error_message: str) -> Optional[Kind]:
    """The kind whose words come first, since the rest of a message may quote the user's data."""
    matches = [(re.search(kind.pattern, error_message), kind) for kind in _TABLE if kind.pattern]
    return min(((found.start(), kind) for found, kind in matches if found), default=(0, None))[1]


def gist(error_message: str) -> str:
    """An error of TensorFlow's without its type, the wrapping of an assertion, and the names of graph nodes."""
    assertion = re.search(r"assertion failed: \[(.*)\]", error_message)
    if assertion:  # Each of its messages and values has brackets of its own.
        text = " ".join(filter(None, map(str.strip, assertion.group(1).split("] ["))))
    else:
        text = re.sub(r"^\w+Error: ", "", error_message).partition("\n")[0]
    return re.sub(r"\{\{function_node \S+\}\}|Name: <unknown>, | \[\[.*", "", text).strip()
