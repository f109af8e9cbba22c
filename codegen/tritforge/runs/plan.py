"""The one way from a model argument and options to a `Run`. Whatever is missing is made on the way."""

import os
from collections.abc import Sequence
from dataclasses import replace

from tritforge.convert.options import layout_of
from tritforge.convert.runnable import check_runnable
from tritforge.engine.installed import SERVER
from tritforge.formats.gguf_header import Header
from tritforge.host.paths import Home
from tritforge.host.progress import Reporter
from tritforge.host.threads import default_threads
from tritforge.runs import making
from tritforge.runtime.encoder import wants_our_encoder
from tritforge.runtime.planning import plan_file
from tritforge.runtime.prefixes import prefix_folder
from tritforge.runtime.rpc import check_workers, resolve_workers
from tritforge.runtime.run import Run, RunOptions
from tritforge.runtime.worker_key import worker_key
from tritforge.shapes.tiles import LAYOUTS
from tritforge.store.built_shapes import shape_folders
from tritforge.store.derived import adapter_file, for_gpu
from tritforge.store.encoders import find_encoder
from tritforge.store.last_model import Selection
from tritforge.store.layout_choice import choose_kernel
from tritforge.store.model_settings import model_settings
from tritforge.store.naming import resolve

ModelArgument = str | os.PathLike[str] | Selection | None
"""As the user named it; or a file that is set up; or None for the home's default."""


def plan_run(
    home: Home,
    model: ModelArgument,
    options: RunOptions,
    reporter: Reporter,
    *,
    tools: Sequence[str] = (SERVER,),
    as_default: bool = False,
) -> Run:
    """`tools` are the programs that will run it. `as_default` lets a download become the default model."""
    workers = resolve_workers(options.workers)
    key = worker_key(home) if workers else ""
    check_workers(workers, key)
    gpu = making.require_gpu(home, reporter) if options.gpu else None
    selection = _select(home, model, options, reporter, as_default)
    header = check_runnable(selection.path)
    kernel = _forced_kernel(header, options.kernel, reporter)
    adapters = [adapter_file(home, adapter, header, reporter) for adapter in options.adapters]
    isa = making.require_tools(home, tools, reporter)
    check_workers(workers, key)  # again: a build takes minutes
    if workers or gpu:  # a race here would say little about them
        kernel = kernel or selection.kernel
    elif not kernel:
        kernel = choose_kernel(
            home,
            header,
            selection,
            reporter,
            isa=isa,
            threads=options.threads,
            context=options.context,
            conversations=options.parallel or 1,
        )

    settled = replace(options, kernel=kernel, workers=workers, adapters=adapters)
    settings = model_settings(home, header)
    encoder = find_encoder(home, header, settings) if wants_our_encoder(options.extra) else None
    run = plan_file(header, settings, settled, default_threads(home), reporter, encoder)
    if gpu:
        return replace(run, model=for_gpu(home, header, reporter), gpu=gpu)
    return replace(run, prefixes=prefix_folder(home, header.path), worker_key=key)


def _select(
    home: Home, model: ModelArgument, options: RunOptions, reporter: Reporter, as_default: bool
) -> Selection:
    if isinstance(model, Selection):
        return making.refresh(home, model, reporter)
    named = None if model is None else resolve(home, model, shape_folders(home))
    if named and options.workers:
        named = replace(named, for_workers=True)
    return making.select(home, named, None if named and named.tag else options.quant, reporter, as_default)


def _forced_kernel(header: Header, kernel: str | None, reporter: Reporter) -> str | None:
    if kernel and layout_of(header, kernel) not in (None, kernel):
        suited = "I2_S files" if kernel in LAYOUTS else "ternary files with a scale for each group"
        reporter.warn(f"the {kernel} kernels are for {suited}, so they cannot run this one")
        return None
    return kernel
