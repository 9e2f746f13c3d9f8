"""The files of the TensorFlow Object Detection API. Only ``annotations`` imports TensorFlow, and nothing the API."""

from resilient_train._integrations.detection.label_map import LabelMap, read_label_map
from resilient_train._integrations.detection.pipeline_config import InputReader, PipelineConfig, read_pipeline_config
from resilient_train._integrations.detection.preflight import Input, Preflight, Problem, check_paths

__all__ = [
    "Input",
    "InputReader",
    "LabelMap",
    "PipelineConfig",
    "Preflight",
    "Problem",
    "check_paths",
    "read_label_map",
    "read_pipeline_config",
]
