"""Reuse earlier compilations. Whatever is in doubt is compiled again."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flowir.cache.digests import digest
from flowir.cache.folder import Folder, default_folder
from flowir.cache.keys import options_key, source_key
from flowir.options import CompileOptions
from flowir.runtime.artifact import Artifact
from flowir.support.reads import note_read, recording_reads, stamp


def through_cache(
    source: Any, options: CompileOptions, compile: Callable[[Any], Artifact]
) -> Artifact:
    """What `compile(source)` gives, or gave before."""
    is_watched = options.dump is not None or options.explain
    if not options.cache or is_watched or not (settings := options_key(options)):
        return compile(source)
    folder = Folder(default_folder() if options.cache is True else Path(options.cache))
    with recording_reads() as reads:
        if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview):
            source = _as_module(source)
        try:
            if isinstance(source, str | os.PathLike) and os.path.isfile(source):
                note_read(source)
            contents = source_key(source)
        except OSError:
            contents = None  # The front end says what is wrong with the file.
        if contents is None:
            return compile(source)
        key, keyed = digest(settings, contents), set(reads)
        if artifact := folder.load(key):
            return artifact
        artifact = compile(source)
    # A function that is marked for a back end needs no `offload`.
    if all(attachment.name == "blas" for attachment in artifact.attachments):
        try:
            entry = folder.prepare(key, sorted(reads.keys() - keyed))
            if all(stamp(name) == before for name, before in reads.items()):
                folder.store(entry, artifact)
        except OSError as error:
            warnings.warn(f"the compilation is not cached in {folder.path}: {error}", stacklevel=3)
    return artifact


def _as_module(source: object) -> Any:
    from mlir import ir

    from flowir.frontends import load_module
    from flowir.ir import new_context

    return source if isinstance(source, ir.Module) else load_module(source, new_context())
