"""Access to the optional transformers library and the Hugging Face hub. No remote code is run."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from emergence.errors import UserError


def import_extra(name: str = "transformers") -> ModuleType:
    """Import a library of the transformers extra, or raise an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"this needs the transformers extra ({error}); "
            "in the checkout, run: pip install '.[transformers]'"
        ) from error


@contextmanager
def fetching(what: str, name: str, revision: str | None = None) -> Iterator[None]:
    """Turn a failure to download or read part of a model into a one-line error."""
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError) as error:
        source = f"{name} at revision {revision}" if revision else name
        reason = " ".join(str(error).split())
        raise UserError(f"cannot load the {what} of {source}: {reason}") from error


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    """Load a tokenizer from the Hugging Face hub or from a folder."""
    auto = import_extra().AutoTokenizer
    with fetching("tokenizer", name, revision):
        tokenizer = auto.from_pretrained(name, revision=revision, trust_remote_code=False)
    # Given a config but no tokenizer files, transformers builds a tokenizer that has only special
    # tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no tokenizer; save one there, or name another")
    return tokenizer
