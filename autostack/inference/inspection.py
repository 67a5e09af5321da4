"""What `inspect` shows: the columns and the validation scheme, as a fit would infer them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.config import FitConfig
from autostack.inference.columns import TableEvidence
from autostack.inference.scheme import Scheme, infer_scheme
from autostack.parsing.frames import find_name
from autostack.parsing.parser import TableParser
from autostack.schema.kinds import ColumnProfile
from autostack.schema.schema_inference import infer_schema
from autostack.schema.task_inference import infer_target


def inspect_table(
    frame: pd.DataFrame, target_name: str | None, config: FitConfig
) -> tuple[list[ColumnProfile], Scheme]:
    parser = TableParser(dict(frame.items()), config.read_options)
    schema = infer_schema(
        parser, config.kinds, required=[find_name(config.time_column, frame.columns)] if config.time_column else []
    )
    evidence = TableEvidence(schema, parser, np.arange(len(frame)))
    if target_name:
        name = find_name(target_name, parser.columns)
        target = infer_target(name, parser.columns[name], parser, None, True)
        labels = target.encode_labels(parser.columns[name], parser)
        features, rows = (
            replace(schema, profiles=[each for each in schema.profiles if each.name != name]),
            np.flatnonzero(~np.isnan(labels)),
        )
        evidence = TableEvidence(features, parser, rows, labels[rows], bool(target.classes))
    return schema.profiles, infer_scheme(evidence, config)
