"""A pretrained sentence encoder on ONNX Runtime. Its files are saved inside the model, so only a fit downloads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from autostack.errors import InputError, format_error, format_names
from autostack.schema.terms import MAX_TEXT_LENGTH
from autostack.utils.arrays import Array
from autostack.utils.resources import get_job_count
from autostack.utils.serialization import Serializable

RUNTIME_PACKAGES = ("onnxruntime", "tokenizers")
_TOKENIZER_NAME = "tokenizer.json"
# Quantized weights come first: they are about twice as fast, and a quarter of the size.
_GRAPH_NAMES = (
    "onnx/model_quantized.onnx",
    "onnx/model_quint8_avx2.onnx",
    "onnx/model.onnx",
    "model_quantized.onnx",
    "model.onnx",
)
MAX_TOKEN_COUNT, _MAX_CACHED_TEXTS = 256, 100_000


def check_installed(*packages: str) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise InputError(f"A text model requires the extra `text`: pip install {' '.join(missing)}.")


class SentenceEncoder(Serializable, type_id="sentence_encoder"):
    """`graph` and `tokenizer` are the contents of an ONNX file and of `tokenizer.json`. Neither holds code."""

    source: str
    graph: bytes
    tokenizer: bytes
    n_jobs: int | None = None

    @classmethod
    def load(cls, source: str, n_jobs: int | None = None) -> "SentenceEncoder":
        """`source` is a directory, or else a name on the Hugging Face Hub."""
        check_installed(*RUNTIME_PACKAGES)
        find_file = partial(_find_local_file if Path(source).expanduser().is_dir() else _download_file, source)
        if not (tokenizer_path := find_file(_TOKENIZER_NAME)):
            raise InputError(f"The text model {source!r} has no {_TOKENIZER_NAME}.")
        if not (graph_path := next(filter(None, map(find_file, _GRAPH_NAMES)), None)):
            raise InputError(f"The text model {source!r} has no ONNX file. Expected: {format_names(_GRAPH_NAMES)}.")
        encoder = cls(source, graph_path.read_bytes(), tokenizer_path.read_bytes(), n_jobs)
        encoder.embed_texts(["test"], MAX_TOKEN_COUNT)
        return encoder

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(self.tokenizer)
        tokenizer.no_padding()
        return tokenizer

    @cached_property
    def _embed_tokens(self) -> Callable[[bytes], Array]:
        """Each run has one string, since dynamic quantization would scale a string by the others in its batch."""
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        # A graph may name other files for its weights, which must not be read from the working directory.
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        session = onnxruntime.InferenceSession(self.graph, options, ["CPUExecutionProvider"])
        input_names, output_name = {each.name for each in session.get_inputs()}, session.get_outputs()[0].name

        @lru_cache(_MAX_CACHED_TEXTS)
        def embed_tokens(token_bytes: bytes) -> Array:
            ids = np.frombuffer(token_bytes, np.int32).astype(np.int64)[None]
            inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            (output,) = session.run([output_name], {name: inputs[name] for name in input_names & inputs.keys()})
            vector = output.reshape(-1, output.shape[-1]).mean(axis=0)
            return (vector / (np.linalg.norm(vector) + 1e-12)).astype(np.float16)

        return embed_tokens

    def tokenize_text(self, text: str, max_token_count: int) -> list[int]:
        """A truncated string keeps its last token, which marks the end."""
        ids = self._tokenizer.encode(text[:MAX_TEXT_LENGTH].encode(errors="replace").decode()).ids or [0]
        return [*ids[:-1][: max_token_count - 1], ids[-1]]

    def embed_texts(self, texts: list[str], max_token_count: int) -> Array:
        """Return the mean of each string's token vectors, with norm 1. `texts` must not be empty."""
        check_installed(*RUNTIME_PACKAGES)
        try:
            keys = [np.array(self.tokenize_text(text, max_token_count), np.int32).tobytes() for text in texts]
            if len(keys) == 1:
                return self._embed_tokens(keys[0])[None].astype(np.float32)
            executor = ThreadPoolExecutor(get_job_count(self.n_jobs))
            try:
                return np.array(list(executor.map(self._embed_tokens, keys)), np.float32)
            finally:
                executor.shutdown(cancel_futures=True)
        except Exception as error:  # both libraries raise plain exceptions
            raise InputError(f"The text model {self.source!r} cannot be run: {format_error(error)}") from error


def _find_local_file(directory: str, name: str) -> Path | None:
    return path if (path := Path(directory, name).expanduser()).is_file() else None


def _download_file(repository: str, name: str) -> Path | None:
    check_installed("huggingface_hub")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # its HTTP client's errors have no common base with its own
        if isinstance(error, EntryNotFoundError) and name != _TOKENIZER_NAME:
            return None
        raise InputError(
            f"The text model {repository!r} is not a directory, and its {name} cannot be downloaded from the "
            f"Hugging Face Hub: {format_error(error)}"
        ) from error
