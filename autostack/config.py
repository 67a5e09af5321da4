"""Every option, declared once. The estimators, the command line, MLflow and `recipe.yaml` are derived from it.

The command line imports this module for `--help`, so it imports no third-party library.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal

from autostack.errors import InputError, make_unknown_name_error

if TYPE_CHECKING:
    from pathlib import Path

    from autostack.parsing.parser import ReadOptions
    from autostack.stacking.recipe import Recipe

DEVICES = ("cpu", "cuda")
_DIRECTIONS = {"+": 1, "1": 1, "+1": 1, "-": -1, "-1": -1, "0": 0}
_PLAIN = str | int | float | None
_FIT = frozenset({"fit", "submit"})
_DATA = _FIT | {"diagnose"}
_SCHEME = _FIT | {"inspect"}
_TRAINING = _DATA | {"distill"}
_USE = frozenset({"predict", "forecast", "evaluate", "explain", "predictions", "monitor", "compare"})
_READING = _TRAINING | _USE | {"inspect"}
_LOADING = _FIT | _USE | {"distill", "blend", "export"}
_LOGGING = _FIT | {"distill", "blend", "monitor"}


@dataclass(frozen=True)
class Option:
    """How a field of `FitConfig` appears outside Python.

    Attributes:
        description: One sentence for `--help` and the docs.
        commands: The commands that take the option.
        flag: Its command line flag; by default, the field's name. A `--no-` flag turns a true default off.
        cli_type: The flag's type, which `parse` converts to the field's.
        is_reused: Whether `recipe.yaml` saves it for later fits. Its default must be None.
        is_logged: Whether it is an MLflow parameter, named after its flag.
    """

    description: str
    commands: Collection[str] = _FIT
    flag: str = ""
    metavar: str | None = None
    cli_type: Any = str | None
    parse: Callable[[Any], Any] | None = None
    is_reused: bool = False
    is_logged: bool = False


def _declare_option(
    default: Any, description: str, commands: Collection[str] = _FIT, flag: str = "", **more: Any
) -> Any:
    return field(default=default, metadata={"option": Option(description, commands, flag, **more)})


# These describe the table, and so apply to the next table of the same kind.
_declare_data_option = partial(_declare_option, None, commands=_DATA, metavar="COL", is_reused=True, is_logged=True)
_declare_seed = partial(_declare_option, 0, metavar="N", cli_type=int, is_logged=True)
_declare_list_option = partial(_declare_data_option, cli_type=list[str] | None)


def _parse_seconds(text: str) -> float | None:
    try:
        return None if text.lower() == "none" else float(text)
    except ValueError:
        raise InputError(f"--time-limit takes a number of seconds or 'none', not {text!r}.") from None


def _parse_pairs(usage: str, split: Callable[[str, str], tuple[str, str, str]], pairs: list[str]) -> dict[str, str]:
    if invalid := [pair for pair in pairs if "=" not in pair]:
        raise InputError(f"{usage}, not {invalid[0]!r}.")
    return {name: value for name, _, value in (split(pair, "=") for pair in pairs)}


def _check_directions(monotone: Any) -> dict[str, int]:
    if not isinstance(monotone, Mapping) or not all(str(each) in _DIRECTIONS for each in monotone.values()):
        raise InputError(f"monotone must map columns to + or - (1 or -1), not {monotone!r}.")
    return {str(name): _DIRECTIONS[str(each)] for name, each in monotone.items() if _DIRECTIONS[str(each)]}


def _check_costs(costs: Any) -> dict[str, float]:
    is_pair = isinstance(costs, Mapping) and set(costs) == {"fp", "fn"}
    if not is_pair or not all(isinstance(cost, Real) and 0 < float(cost) < math.inf for cost in costs.values()):
        raise InputError(f"costs (--cost-fp and --cost-fn) must be positive numbers for 'fp' and 'fn', not {costs!r}.")
    return {name: float(cost) for name, cost in costs.items()}


@dataclass(eq=False, repr=False)
class EstimatorConfig:
    """The options that are also parameters of the estimators, in their positional order."""

    time_limit: float | None = _declare_option(
        60,
        "Seconds in total, or none.",
        _TRAINING,
        metavar="SECONDS",
        cli_type=str,
        parse=_parse_seconds,
        is_logged=True,
    )
    metric: str | Callable[..., float] | None = _declare_data_option(
        "A metric's name or, in Python, a scorer. Default: roc_auc, log_loss or rmse.", commands=_FIT, metavar="NAME"
    )
    recipe: "Recipe | str | Path" = _declare_option("default", "A built-in recipe, a YAML file or a Python Recipe.")
    tracking: bool = _declare_option(True, "Log the run to MLflow.", _TRAINING | _LOGGING, "--no-tracking")
    n_jobs: int | None = _declare_option(
        None, "Folds fitted at once. Default: all cores.", _TRAINING, "--jobs", cli_type=int
    )
    random_state: Any = _declare_seed("The seed of the learners and the tuning.", _TRAINING, "--seed")
    cv: Any = _declare_option(None, "A fold count, a splitter, or pairs of row positions. Default: by size.", ())
    fold_seed: int = _declare_seed("The seed of the folds.", _DATA)
    time_column: str | Literal[False] | None = _declare_data_option(
        "New rows come later by this column. Default: inferred; in Python, False is --shuffle.",
        commands=_SCHEME | _DATA,
    )
    id_column: str | None = _declare_data_option("The column that identifies rows; never a feature.", flag="--id")
    kinds: Mapping[str, str] | None = _declare_list_option(
        "number, category, date or text.",
        commands=_DATA | {"inspect"},
        flag="--kind",
        metavar="COL=KIND",
        parse=partial(_parse_pairs, "--kind takes COL=KIND", str.rpartition),
    )
    drop: Sequence[str] | None = _declare_list_option("Columns to leave out.")
    features: Any = _declare_data_option("A feature function or transformer.", commands=_FIT, metavar="FILE.py:NAME")
    trust: bool = _declare_option(False, "Allow a model or recipe to run its author's code.", _LOADING)
    verbose: bool = _declare_option(False, "Show progress on stderr.", ())
    cluster: Any = _declare_option(None, "The address of a Dask scheduler or, in Python, a client.", _DATA)
    device: str = _declare_option("cpu", "cpu, or cuda to train on a GPU.", _TRAINING, is_logged=True)
    warm_start: bool = _declare_option(False, "Continue the last fit, up to the time limit in total.", flag="--resume")
    pos_label: Any = _declare_data_option(
        "The class that binary metrics are about. Default: a label such as yes or 1, or else the rarer.",
        commands=_DATA | {"blend", "evaluate", "explain"},
        flag="--positive",
        metavar="LABEL",
    )
    series: Sequence[str] | None = _declare_list_option(
        "The keys of a panel; empty for one series. Default: inferred.", commands=_FIT | {"inspect"}
    )
    horizon: str | int | None = _declare_data_option(
        "How far past the last label predictions reach, as 28d or a count of periods. Default: inferred.",
        commands=_FIT | {"inspect", "forecast"},
        metavar="LENGTH",
    )
    monotone: Mapping[str, int] | None = _declare_list_option(
        "The prediction never falls (+ or 1), or never rises (- or -1), as this column rises.",
        commands=_FIT,
        metavar="COL=+",
        parse=partial(_parse_pairs, "--monotone takes COL=+ or COL=-", str.rpartition),
    )
    costs: Mapping[str, float] | None = _declare_data_option(
        'The costs of a false positive and a false negative, as {"fp": 1, "fn": 5}. They set the threshold.',
        commands=(),
    )
    run_name: str | None = _declare_option(None, "The MLflow run's name. Default: the recipe's.", _LOGGING, "--name")
    tags: Mapping[str, Any] | None = _declare_option(
        None,
        "Tags for the MLflow run.",
        _LOGGING,
        "--tag",
        metavar="KEY=VALUE",
        cli_type=list[str] | None,
        parse=partial(_parse_pairs, "--tag takes KEY=VALUE", str.partition),
    )
    forecast_model: str | None = _declare_option(
        None,
        "A pretrained Chronos model, such as amazon/chronos-2, or its directory, to try as a member.",
        metavar="NAME",
        is_logged=True,
    )
    text_model: str | None = _declare_option(
        None,
        "A pretrained ONNX sentence encoder, such as Xenova/all-MiniLM-L6-v2, or its directory, for text columns.",
        metavar="NAME",
        is_logged=True,
    )


@dataclass(eq=False)
class FitConfig(EstimatorConfig):
    """All options of a fit. Treat it as immutable, and derive others with `dataclasses.replace`."""

    task: str | None = _declare_data_option("binary, multiclass or regression. Default: inferred.", metavar="NAME")
    weight_column: str | None = _declare_data_option("Row weights, for training and scoring.", flag="--weight")
    group_column: str | None = _declare_data_option("Keep each group's rows in one fold.", flag="--group")
    shuffle: bool = _declare_option(False, "New rows are drawn like the training rows, whatever their dates.", _SCHEME)
    cost_fp: float | None = _declare_option(None, "The cost of a false positive.", metavar="X", cli_type=float | None)
    cost_fn: float | None = _declare_option(None, "The cost of a false negative.", metavar="Y", cli_type=float | None)
    fold_column: str | None = _declare_data_option("Your own fold ids.")
    encoding: str | None = _declare_option(None, "The file's encoding, if it is not detected.", _READING)
    decimal: str | None = _declare_option(None, "'.' or ',': resolves numbers such as 1,234.", _READING)
    date_order: str | None = _declare_option(None, "dmy or mdy: resolves dates such as 01/02/2024.", _READING)
    header: bool = _declare_option(True, "Take the column names from the first row.", _READING, "--no-header")

    def __post_init__(self) -> None:
        if self.shuffle and self.time_column:
            raise InputError("--shuffle and --time-column contradict each other. Pass one of them.")
        if self.shuffle:
            self.time_column, self.shuffle = False, False
        if self.cost_fp is not None or self.cost_fn is not None:
            pair = {"fp": self.cost_fp, "fn": self.cost_fn}
            self.costs = {name: 1.0 if cost is None else cost for name, cost in pair.items()}
            self.cost_fp = self.cost_fn = None
        self.monotone = None if self.monotone is None else _check_directions(self.monotone)
        self.costs = None if self.costs is None else _check_costs(self.costs)
        if self.time_column is not None and self.time_column is not False:
            self.time_column = str(self.time_column)
        if self.time_limit is not None and not (isinstance(self.time_limit, Real) and self.time_limit > 0):
            raise InputError(f"time_limit must be a positive number of seconds or none, not {self.time_limit!r}.")
        if self.n_jobs is not None and (not isinstance(self.n_jobs, Integral) or self.n_jobs == 0):
            raise InputError(f"n_jobs (--jobs) must be a positive integer, or -1 for all cores, not {self.n_jobs!r}.")
        if self.device not in DEVICES:
            raise make_unknown_name_error("device", self.device, DEVICES)
        for seed in (self.random_state, self.fold_seed):
            if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
                raise InputError(f"A seed must be an integer from 0 to 2**32 - 1, not {seed!r}.")

    @property
    def read_options(self) -> "ReadOptions":
        from autostack.parsing.parser import ReadOptions

        return ReadOptions(self.encoding, self.decimal, self.date_order, header=self.header)

    def get_saved_options(self, only_reused: bool = False) -> dict[str, Any]:
        """Return the options that differ from their defaults and that JSON can hold. A cluster may have credentials."""
        names = [name for name, option in iter_options() if option.is_reused or not only_reused]
        excluded = {"cluster"} if isinstance(self.cv, int) else {"cluster", "cv"}
        values = {name: getattr(self, name) for name in names if name not in excluded}
        plain = {name: value for name, value in values.items() if isinstance(value, _PLAIN | list | tuple | dict)}
        return {name: value for name, value in plain.items() if value != getattr(FitConfig, name)}

    def get_logged_params(self) -> dict[str, Any]:
        values = {option.flag[2:]: getattr(self, name) for name, option in iter_options() if option.is_logged}
        return {key.replace("-", "_"): each if isinstance(each, _PLAIN) else repr(each) for key, each in values.items()}

    def apply_recipe_options(self, options: Mapping[str, Any]) -> "FitConfig":
        """Return a copy with a recipe's `options` wherever this config has none of its own."""
        inherited = {name: value for name, value in options.items() if getattr(self, name) is None}
        if self.time_column is False:
            inherited = {name: value for name, value in inherited.items() if name not in ("series", "horizon")}
        if "features" in inherited and not self.trust:
            raise InputError(
                f"The recipe's features {inherited['features']!r} can run code. To allow it, pass --trust."
            )
        return replace(self, **inherited)


def iter_options(config_class: type[EstimatorConfig] = FitConfig) -> Iterator[tuple[str, Option]]:
    for each in fields(config_class):
        option = each.metadata["option"]
        yield each.name, replace(option, flag=option.flag or f"--{each.name.replace('_', '-')}")


def split_names(names: Sequence[str] | str | None, known_names: Sequence[str]) -> list[str]:
    """A list option also takes comma-separated names, unless a column has exactly that name."""
    texts = [names] if isinstance(names, str) else map(str, names or [])
    return [name for text in texts for name in ([text] if text.strip() in known_names else text.split(","))]
