"""The `Run` of a file that is ready. Nothing is made or started here."""

import os
from dataclasses import replace
from pathlib import Path

from tritforge.errors import EngineError
from tritforge.formats.gguf_header import Header
from tritforge.host.cpu import usable_cores
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.threads import Threads
from tritforge.runtime.cache_types import BLOCK, Q8_0, chosen_type, takes_8_bits
from tritforge.runtime.encoder import ENCODER_BUFFERS, Encoder
from tritforge.runtime.engine_flags import budget_variable, sampling_variables, think_variable
from tritforge.runtime.programs import fits_in_memory
from tritforge.runtime.run import NO_LIMIT, Run, RunOptions
from tritforge.runtime.sampling import SamplingDefaults
from tritforge.runtime.sizing import Sizes, sizes_for
from tritforge.runtime.traits import embeds, trained_tokens
from tritforge.shapes.settings import ModelSettings


def plan_file(
    model: Header,
    settings: ModelSettings,
    options: RunOptions,
    threads: Threads,
    reporter: Reporter = SILENT,
    encoder: Encoder | None = None,
) -> Run:
    """`threads` are this machine's, for options that give none."""
    max_tokens = options.max_tokens
    if max_tokens is None:
        max_tokens = NO_LIMIT if settings.thinks else options.usual_max_tokens
    sizes = _sizes(model, settings, options, max_tokens, encoder, reporter)
    if options.chats and not (model.has_chat_template or embeds(model)):
        reporter.warn(
            f"{model.path.name} has no chat template, so it may be a base model; give it a text to continue, "
            "with -p, /v1/completions or generate()"
        )
    return Run(
        model=model,
        name=model_name(model.path),
        kernel=options.kernel,
        adapters=options.adapters,
        encoder=encoder,
        threads=Threads(
            options.threads or threads.generation,
            options.prompt_threads or options.threads or threads.prompts,
        ),
        workers=options.workers,
        context=sizes.context,
        past_training=options.past_training,
        parallel=sizes.conversations,
        checkpoints=sizes.checkpoints,
        cache_type=Q8_0 if sizes.has_8_bits else options.cache_type,
        sampling=SamplingDefaults.of(model, settings, options.sampling, sampling_variables(os.environ)),
        think=think_variable(os.environ) if options.think is None else options.think,
        effort=_effort(model, settings, options, reporter),
        think_budget=budget_variable(os.environ) if options.think_budget is None else options.think_budget,
        system=options.system,
        max_tokens=max(NO_LIMIT, max_tokens),
        chats=options.chats,
        served=options.served,
        verbose=options.verbose,
        extra=options.extra,
    )


def plan_check(model: Header, options: RunOptions | None = None) -> Run:
    """A small run that tries a file, whatever the shape files say."""
    options = options or RunOptions()
    small = replace(options, context=options.context or 256, extra=["--no-warmup"])
    return plan_file(model, ModelSettings(), small, Threads(usable_cores(), usable_cores()))


def model_name(file: Path) -> str:
    """What clients see in place of the file's path. Set-up's files are known by their folders."""
    path = file.resolve()
    return (path.parent.name if path.stem.startswith("ggml-model") else path.stem) or "model"


def _effort(model: Header, settings: ModelSettings, options: RunOptions, reporter: Reporter) -> str | None:
    template = str(model.metadata.get("tokenizer.chat_template", ""))
    if options.effort and "reasoning_effort" not in template and not embeds(model):
        instead = "; --think-budget limits its thinking" if settings.thinks else ""
        reporter.warn(f"the chat template of {model.path.name} has no levels of effort{instead}")
    effort = options.effort or os.environ.get("LLAMA_ARG_REASONING_EFFORT") or settings.effort
    return None if effort == "default" else effort  # llama.cpp's word for the template's own


def _sizes(
    model: Header,
    settings: ModelSettings,
    options: RunOptions,
    max_tokens: int,
    encoder: Encoder | None,
    reporter: Reporter,
) -> Sizes:
    context, trained = options.context, trained_tokens(model)
    if context and context > trained and options.past_training:
        reporter.warn(f"this model was trained on {trained} tokens, and loses its way past them")
    elif context and context > trained:
        reporter.warn(f"this model was trained on {trained} tokens, so the context is cut to that")
        context = trained
    if options.cache_type == Q8_0 and not takes_8_bits(model):
        raise EngineError(
            f"the attention heads of {model.path.name} are not a multiple of {BLOCK} wide, "
            "so its cache cannot have 8 bits",
            remedy="leave out --cache-type",
        )
    sizes = sizes_for(
        model,
        settings,
        options.job,
        answer_tokens=max_tokens,
        context=context,
        conversations=options.parallel,
        served=options.served,
        elsewhere=bool(options.workers) or options.gpu,
        kernel=options.kernel,
        cache_type=chosen_type(options.cache_type, options.extra),
        # Only for an encoder that is here, so that people who send no pictures lose no context.
        reserved_bytes=encoder.nbytes + ENCODER_BUFFERS if encoder and encoder.path.is_file() else 0,
    )
    if sizes.has_8_bits:
        reporter.note(f"{sizes.context} tokens of context would not fit in F16, so the cache has 8 bits.")

    cramped = f"the free memory leaves room for only {sizes.context} tokens of context"
    if (sizes.cramped or sizes.overflows) and not fits_in_memory(model):
        reporter.warn(
            f"{model.path.name} is larger than the free memory, so it may not start; close other "
            "programs, choose a smaller file, or use --rpc"
        )
    elif sizes.overflows:
        reporter.warn(f"the free memory would run out before {sizes.context} tokens of context are full")
    elif sizes.cuts_off_thinking(settings):
        reporter.warn(f"{cramped}, so long thinking may be cut off; close other programs, or set -c")
    elif sizes.cramped:
        reporter.note(f"{cramped.capitalize()}.")
    return sizes
