"""The plots of a diagnosis."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from autostack.utils.atomic import replace_atomically

if TYPE_CHECKING:
    from autostack.diagnosis.diagnose import Diagnosis

_TERM_LABELS = {"bias": "bias² and noise", "variance": "variance", "error": "error"}


def _plot_bars(axes: Any, frame: pd.DataFrame) -> None:
    axes.bar(frame["name"], frame.bias, label=_TERM_LABELS["bias"])
    axes.bar(frame["name"], frame.variance, bottom=frame.bias, label="variance")


def _plot_curves(axes: Any, frame: pd.DataFrame) -> None:
    for term, label in _TERM_LABELS.items():
        if term in frame:
            axes.plot(frame.iloc[:, 0], frame[term], "o-", label=label)


def _plot_correlations(axes: Any, frame: pd.DataFrame) -> None:
    names = frame.left.unique()
    correlations, ticks = frame.correlation.to_numpy().reshape(len(names), -1), range(len(names))
    axes.imshow(correlations, vmin=0, vmax=1.6, cmap="Blues", aspect="auto")
    axes.set(xticks=ticks, xticklabels=names, yticks=ticks, yticklabels=names, ylabel="")
    for (row, column), value in np.ndenumerate(correlations):
        axes.text(column, row, f"{value:.2f}", ha="center", va="center")


_PLOTS = {  # by attribute of `Diagnosis`: the function, the title and the x label
    "learners": (_plot_bars, "Bias and variance by learner", ""),
    "complexity": (_plot_curves, "Bias and variance against complexity", "depth of one tree"),
    "learning_curve": (_plot_curves, "Learning curve of a booster", "training rows"),
    "members": (_plot_curves, "Error against the number of members", "bagged trees"),
    "pairs": (_plot_correlations, "Correlation of the learners' errors", ""),
}


def write_plots(diagnosis: "Diagnosis", directory: Path) -> list[Path]:
    paths = []
    for name, (plot, title, x_label) in _PLOTS.items():
        if len(frame := getattr(diagnosis, name)):
            figure = Figure((7.5, 4.2))
            figure.subplots_adjust(left=0.16, right=0.97, bottom=0.13)
            plot(axes := figure.add_subplot(title=title, xlabel=x_label, ylabel=diagnosis.loss), frame)
            if "bias" in frame:
                axes.legend()
            paths.append(directory / f"diagnosis-{name.replace('_', '-')}.png")
            with replace_atomically(paths[-1]) as temporary_path:
                figure.savefig(temporary_path, dpi=100)
    return paths
