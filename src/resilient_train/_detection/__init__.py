"""The Object Detection API. This file imports nothing, since ``protect`` loads ``layouts`` before TensorFlow.

``layouts`` recognises the API's modules, and ``trainers`` patches them. Before training, ``preflight`` checks the
config, the label map and the files. During it, ``records`` sends each record through ``annotations``.
"""
