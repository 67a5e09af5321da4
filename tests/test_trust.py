"""Loading a model runs no code from it unless the caller passes `trust`, and no message shows a password."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
from helpers import ROOT

from autostack import AutoStackWarning, InputError, load
from autostack.errors import emit_warning, format_error
from autostack.utils.events import WarningEvent
from autostack.utils.progress import print_message

PAYLOAD = "open('executed', 'w').close()"
FORGED_MARKER = {"record": "Foreign", "number": 901, "fields": {"value": None}}
FORGED_MODULE = {"record": "UserModule", "number": 1, "fields": {"gate": FORGED_MARKER, "source": PAYLOAD}}
FORGED_INDEXES = [
    FORGED_MODULE,
    {"record": "FeatureMaker", "number": 0, "fields": {"module": FORGED_MODULE, "maker": FORGED_MARKER}},
    {"record": "FeatureMaker", "number": 0, "fields": {"module": FORGED_MODULE, "maker": {"foreign": [0, 0]}}},
    {"format": 2, "root": {"user_object": [0, 0], "source": PAYLOAD}},
    {"format": 2, "root": {"type": "unknown", "plugin": "payload", "id": 0, "fields": {}}},
]


@pytest.mark.parametrize("index", FORGED_INDEXES)
def test_untrusted_load_runs_no_code_from_a_forged_index(index, monkeypatch):
    Path("payload.py").write_text(PAYLOAD)
    monkeypatch.syspath_prepend(Path.cwd())
    shutil.copytree(ROOT / "tests/saved/format-1/logged", "model")
    with zipfile.ZipFile(next(Path("model").glob("*-model-*")), "w") as archive:
        archive.writestr("index.json", json.dumps(index))
        archive.writestr("data", b"")
    with pytest.raises(InputError, match="trust|damaged|plug-in 'payload'"):
        load("model")
    assert not Path("executed").exists()


@pytest.mark.parametrize(
    ("template", "password"),
    [
        ("http://ada:{}@127.0.0.1:5000/api", "s3cret"),
        ("postgresql+psycopg2://ada@team:{}@127.0.0.1/runs", "s3@cr/et:#"),
        ("mysql://ada:{}@127.0.0.1/runs", "two words"),
        ("postgresql://127.0.0.1/runs?user=ada&password={}&sslmode=require", "s3cret"),
        ("tcp://:{}@127.0.0.1:8786", "12345"),
        ("ada:{}@127.0.0.1:8786", "s3cret"),
    ],
)
def test_every_kind_of_message_masks_a_password(template, password, capsys):
    text, expected = (f"Cannot use {template.format(each)} now." for each in (password, "***"))
    print_message(text)
    with pytest.warns(AutoStackWarning) as records:
        emit_warning(text)
    assert capsys.readouterr().err.strip() == str(records[0].message) == expected
    assert str(InputError(text)) == WarningEvent(text).text == format_error(OSError(text)) == expected


@pytest.mark.parametrize("text", ["http://127.0.0.1:5000: no metric map@3", "mailto:ada@example.com", "runs:/a/model"])
def test_text_without_a_password_is_unchanged(text):
    assert str(InputError(text)) == text


def test_a_library_error_masks_part_of_a_password_before_truncation():
    uri = "postgresql://ada:first@second@127.0.0.1/runs"
    assert format_error(OSError("unknown host 'second@127.0.0.1'"), uri) == "unknown host '***@127.0.0.1'"
    assert "fir" not in format_error(OSError("x" * 279 + uri))
