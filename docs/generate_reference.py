"""Write reference.md from the declarations in the code. A test fails if the page is out of date."""

from pathlib import Path

import typer.main

from autostack import Layer, Recipe
from autostack.cli.app import app
from autostack.config import EstimatorConfig, FitConfig, iter_options
from autostack.learners import FAMILIES
from autostack.stacking.recipe import Learner

REFERENCE_PATH = Path(__file__).with_name("reference.md")


def format_table(title, header, rows, introduction=""):
    lines = [header, ["---"] * len(header), *rows]
    table = "\n".join("| " + " | ".join(str(value).replace("|", "\\|") for value in line) + " |" for line in lines)
    return "\n\n".join(filter(None, [title, introduction, table]))


def format_default(value):
    return "" if value is None or value in ([], {}, "") else f"`{value}`"


def iter_sections():
    yield "# Reference\n\nGenerated from the code by `python docs/generate_reference.py`."
    python_names, rows = {name for name, _ in iter_options(EstimatorConfig)}, []
    for name, option in iter_options():
        names = [f"`{option.flag}`" if option.commands else "", f"`{name}`" if name in python_names else ""]
        description = option.description
        saved_key = f"`{name}`" if option.is_reused else ""
        rows.append(
            [
                *names,
                format_default(getattr(FitConfig, name)),
                description,
                ", ".join(sorted(option.commands)),
                saved_key,
            ]
        )
    yield format_table("## Options", ["Flag", "Python", "Default", "Meaning", "Commands", "In recipe.yaml"], rows)
    for name, command in typer.main.get_command(app).commands.items():
        shared_flags = {option.flag for _, option in iter_options() if name in option.commands}
        parameters = [each for each in command.params if each.opts[0] not in shared_flags]
        labels = [
            each.opts[0] if each.opts[0].startswith("-") else each.metavar or each.name.upper() for each in parameters
        ]
        rows = [[f"`{label}`", each.help or ""] for label, each in zip(labels, parameters)]
        yield format_table(f"## autostack {name}", ["Argument", "Meaning"], rows, command.help)
    for title, model in [("Recipe keys", Recipe), ("Layer keys", Layer), ("Member keys", Learner)]:
        defaults = {
            name: None if field.is_required() else field.get_default(call_default_factory=True)
            for name, field in model.model_fields.items()
        }
        rows = [
            [f"`{name}`", format_default(defaults[name]), field.description]
            for name, field in model.model_fields.items()
        ]
        yield format_table(f"## {title}", ["Key", "Default", "Meaning"], rows)
    for name, family in sorted(FAMILIES.items()):
        rows = [
            [f"`{key}`", format_default(value), family.param_descriptions[key]]
            for key, value in family.default_params.items()
        ]
        if rows:
            yield format_table(f"## Family `{name}`", ["Parameter", "Default", "Meaning"], rows, family.description)


def render_reference():
    return "\n\n".join(iter_sections()) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(render_reference(), encoding="utf-8")
