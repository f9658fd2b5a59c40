"""The way to transformers, which is optional, and to the Hugging Face hub. No remote code runs."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from emergence.errors import UserError


def import_extra(name: str = "transformers") -> ModuleType:
    """A library of the transformers extra, or an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(
            f"this needs the transformers extra ({error}); "
            "in the checkout, run: pip install '.[transformers]'"
        ) from error


@contextmanager
def fetching(what: str, name: str, revision: str | None = None) -> Iterator[None]:
    """Report a failure to download or read part of a model in one line."""
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError) as error:
        source = f"{name} at revision {revision}" if revision else name
        reason = " ".join(str(error).split())
        raise UserError(f"cannot load the {what} of {source}: {reason}") from error


def load_tokenizer(name: str, revision: str | None = None) -> Any:
    """The tokenizer of a hub name or a folder."""
    auto = import_extra().AutoTokenizer
    with fetching("tokenizer", name, revision):
        tokenizer = auto.from_pretrained(name, revision=revision, trust_remote_code=False)
    # Given a config and no tokenizer files, transformers makes one of special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise UserError(f"{name} has no tokenizer; save one there, or name another")
    return tokenizer
