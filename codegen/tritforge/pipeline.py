"""The steps of a set-up, in order. Each does nothing when its result is already current."""

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from tritforge.architectures.dimensions import Dimensions, Matmul
from tritforge.convert.model import Model, open_model
from tritforge.convert.options import group_matmuls, layout_of
from tritforge.convert.preparing import Conversion, prepare
from tritforge.engine import build as engine
from tritforge.engine import shipped as shipped_engine
from tritforge.engine.build import EngineOptions
from tritforge.engine.chat_page import ensure_chat_page
from tritforge.engine.gpu import ensure_backend
from tritforge.engine.installed import FIRST_TOOLS, is_usable, sources_digest
from tritforge.errors import ModelError
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host.compilers import Compilers, find_compilers
from tritforge.host.cpu import usable_cores
from tritforge.host.file_states import state_of
from tritforge.host.files import digest, write_if_changed
from tritforge.host.gpus import choose_backend
from tritforge.host.locking import locked
from tritforge.host.outputs import Log, Output
from tritforge.host.paths import KERNEL_LIBRARY, Home
from tritforge.host.progress import SILENT, Reporter
from tritforge.host.stamps import Stamp
from tritforge.host.threads import Threads, chosen_threads, remember_threads
from tritforge.host.zig import obtain_compilers
from tritforge.kernels.binding import KernelLibrary
from tritforge.kernels.installed import installed_isa
from tritforge.kernels.plan import Matrices, Plan
from tritforge.kernels.shipped import ShippedKernels, tuned_mark
from tritforge.kernels.speeds import ensure_speeds, forget_speeds
from tritforge.kernels.tuning.search import Machine, Outcome
from tritforge.kernels.tuning.threads import search_threads
from tritforge.kernels.workshop import Workshop, is_toy
from tritforge.runtime.programs import fits_in_memory, ready_isa
from tritforge.shapes.catalog import load_catalog, recognise
from tritforge.shapes.fingerprint import Fingerprint
from tritforge.shapes.published import Published
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import GROUP_LAYOUTS, LAYOUTS, Tile
from tritforge.store.built_shapes import record_tiles, shape_folders, tiles_are_stale
from tritforge.store.bundled import copy_bundled
from tritforge.store.hub import origin
from tritforge.store.intact import mark_if_intact
from tritforge.store.last_model import Selection, recall, remember
from tritforge.store.layout_choice import choose_kernel, rivals_of
from tritforge.store.model_settings import model_settings
from tritforge.store.naming import Reference
from tritforge.store.partials import note_folder
from tritforge.store.sources import obtain
from tritforge.store.staleness import is_stale
from tritforge.targets import Isa, choose_isa
from tritforge.verify import fingerprint_check, token_check, trial
from tritforge.verify.engine import PROGRAM as LOGITS_PROGRAM


@dataclass(frozen=True)
class BuildOptions:
    engine: EngineOptions = field(default_factory=EngineOptions)
    isa: str | None = None
    shape_folders: Sequence[Path] = ()
    threads: int | None = None  # to tune for


@dataclass(frozen=True)
class ModelRequest:
    model: Reference | None = None  # None is the bundled model
    conversion: Conversion = field(default_factory=Conversion)
    pretuned: bool = False
    revision: str | None = None
    below: Path | None = None  # where a download goes
    as_default: bool = True
    refresh: bool = False  # a download is brought up to the hub's newest commit


@dataclass(frozen=True)
class SetUp:
    selection: Selection
    matmuls: Sequence[Matmul]  # those of the layers that `layout` runs
    listed: ListedModel | None
    tiles: Sequence[Tile]
    outcomes: Sequence[Outcome]  # of a search made just now
    plan: Plan
    layout: str | None  # None where llama.cpp's own kernels run the file
    did_work: bool


def set_up(home: Home, request: ModelRequest, options: BuildOptions, reporter: Reporter) -> SetUp:
    # Whatever can be refused quickly is refused before the minutes of the engine's build.
    with exclusive(home, reporter):
        workshop = _kernels(home, options, reporter)
        source = _obtain(home, request, reporter)
        note_folder(home, source if source.is_dir() else source.parent)
        model, quant, gguf = prepare(source, request.conversion, reporter)
        label = (request.model and request.model.repo) or source.resolve().name
        header = read_header(gguf.path)
        mark_if_intact(model, header)
        listed = recognise(
            workshop.catalog,
            model.dimensions,
            label,
            reporter,
            architecture=model.architecture,
            published=Published.of(header),
        )
        tiles: Sequence[Tile] = listed.tiles if listed else ()
        named = layout_of(header, quant if quant in LAYOUTS else None)
        selection = Selection(gguf.path, named if named != layout_of(header, None) else None, quant)
        kernel = _race(home, workshop, options, header, selection, reporter)
        layout = layout_of(header, kernel)

        outcomes: list[Outcome] = []
        # The layers' matrices only: timing a large head would take all the time of a quick search.
        in_layers = model.architecture.matmuls(model.dimensions)
        searched = {layout: in_layers} if layout and header.has_i2s else group_matmuls(header, kernel)
        matmuls = tuple(dict.fromkeys(chain(model.matmuls, *searched.values())))
        if layout and not request.pretuned:
            for each, shapes in searched.items():
                outcomes += workshop.tune_quickly(each, shapes, tiles)
            tiles = workshop.best_tiles(matmuls, tiles)
        plan, new_kernels = _install(
            home, workshop, options, Matrices(matmuls, tiles, _alike(searched or LAYOUTS), model.dimensions)
        )

        fingerprints = fingerprint_check.candidates(workshop.catalog, gguf.path)
        tools = list(FIRST_TOOLS)
        if fingerprints or trial.may_have_arm_layout(header):
            tools.append(LOGITS_PROGRAM)
        new_engine = _engine(home, tools, options, reporter)
        _check(home, model, header, kernel, fingerprints, reporter)
        model_settings(home, header)  # so that the first run finds them cached
        remember(home, selection, request.as_default)
        with suppress(ModelError):
            is_stale(home, selection)  # leaves the note that spares the first run from reading the source
    did_work = gguf.converted or bool(outcomes) or new_kernels or new_engine
    return SetUp(selection, searched.get(layout or "", ()), listed, tiles, outcomes, plan, layout, did_work)


def build(home: Home, tools: Sequence[str], options: BuildOptions, reporter: Reporter) -> bool:
    """Build the kernels of every listed model, and these tools. Return whether there was anything to do."""
    with exclusive(home, reporter):
        _, new_kernels = _install(home, _kernels(home, options, reporter), options)
        new_engine = _engine(home, tools, options, reporter)
    return new_kernels or new_engine


def tune(
    home: Home,
    matmuls: Sequence[Matmul],
    listed: Sequence[Tile],
    layouts: Sequence[str],
    options: BuildOptions,
    reporter: Reporter,
    dimensions: Dimensions | None = None,
) -> tuple[Isa, list[Outcome]]:
    """Search thoroughly, and build the winners into the kernel library."""
    with exclusive(home, reporter):
        workshop = _workshop(home, options, load_catalog(options.shape_folders, home), reporter)
        outcomes = [outcome for layout in layouts for outcome in workshop.tune(layout, matmuls, listed)]
        tiles = workshop.best_tiles(matmuls, listed)
        _install(home, workshop, options, Matrices(matmuls, tiles, _alike(layouts), dimensions))
        write_if_changed(tuned_mark(home), "")
        if not is_toy(matmuls):
            forget_speeds(home)
            threads = chosen_threads(home, options.threads).generation
            ensure_speeds(home, home.bin / KERNEL_LIBRARY, workshop.machine.isa.name, threads, reporter)
    return workshop.machine.isa, outcomes


def tune_threads(home: Home, matmuls: Sequence[Matmul], layout: str, reporter: Reporter) -> Threads:
    """Find the numbers of threads for `run` and `serve`, on a matrix of middling size for this model."""
    shape = sorted(matmuls, key=lambda shape: shape.m * shape.k)[len(matmuls) // 2]
    with exclusive(home, reporter), reporter.step("Trying numbers of threads"):
        threads = search_threads(KernelLibrary(home.bin / KERNEL_LIBRARY), layout, shape)
        remember_threads(home, threads)
    return threads


def require_tools(home: Home, tools: Sequence[str], reporter: Reporter) -> str:
    """Build only what is missing or outdated, leaving the user's choices alone. Return the kernels' ISA."""
    if tiles_are_stale(home):
        rebuild_kernels(home, recall(home), reporter)
    if isa := ready_isa(home, tools):
        return isa
    options = present_options(home)
    with exclusive(home, reporter):
        isa = installed_isa(home) or _install(home, _kernels(home, options, reporter), options)[0].isa.name
        _engine(home, tools, options, reporter)
    return isa


def require_chat_page(home: Home, reporter: Reporter) -> Path:
    with exclusive(home, reporter):
        return ensure_chat_page(home, reporter)


def rebuild_kernels(home: Home, selection: Selection | None, reporter: Reporter) -> None:
    """Build edited tiles in, with no search. Where models share a matrix, this one's tiles rule it."""
    options = present_options(home)
    with exclusive(home, reporter):
        workshop, first = _kernels(home, options, reporter), []
        with suppress(ModelError):  # the kernels can do without a model that is damaged or gone
            if selection:
                first.append(_matrices(workshop, selection.path))
        _install(home, workshop, options, *first)


def _race(
    home: Home,
    workshop: Workshop | ShippedKernels,
    options: BuildOptions,
    header: Header,
    selection: Selection,
    reporter: Reporter,
) -> str | None:
    """It comes before the search for tiles, so that only the winner's are searched."""
    isa = workshop.machine.isa if isinstance(workshop, Workshop) else workshop.isa
    if rivals_of(header, selection) and installed_isa(home) != isa.name:
        _install(home, workshop, options)
    return choose_kernel(home, header, selection, reporter, isa=isa.name, threads=options.threads)


def _matrices(workshop: Workshop | ShippedKernels, file: Path) -> Matrices:
    model = open_model(file)
    label = origin(file.parent) or (file.parent.name if file.name.startswith("ggml-model-") else file.name)
    listed = recognise(
        workshop.catalog,
        model.dimensions,
        label,
        SILENT,
        architecture=model.architecture,
        published=model.published,
    )
    in_groups = group_matmuls(model.ggufs[0])
    matmuls = tuple(dict.fromkeys(chain(model.matmuls, *in_groups.values())))
    tiles = workshop.best_tiles(matmuls, listed.tiles if listed else ())
    return Matrices(matmuls, tiles, _alike(in_groups or LAYOUTS), model.dimensions)


def build_for_gpu(home: Home, reporter: Reporter) -> Path:
    backend, options = choose_backend(), engine.last_options(home)
    compilers = options.compilers if options.compilers and not options.compilers.zig else find_compilers()
    with exclusive(home, reporter):
        return ensure_backend(home, backend, compilers, options, reporter)


def present_options(home: Home) -> BuildOptions:
    """For a set-up that was given no build options of its own, and so should change none."""
    return BuildOptions(engine.last_options(home), installed_isa(home), shape_folders(home))


def exclusive(home: Home, reporter: Reporter) -> AbstractContextManager[None]:
    return locked(home.lock, lambda: reporter.note("Waiting for another set-up to finish..."))


def _compilers(home: Home, options: BuildOptions, reporter: Reporter) -> Compilers:
    return options.engine.compilers or obtain_compilers(home, reporter)


def _workshop(
    home: Home, options: BuildOptions, catalog: Sequence[ListedModel], reporter: Reporter
) -> Workshop:
    compilers = _compilers(home, options, reporter)
    generation, prompts = chosen_threads(home, options.threads)
    machine = Machine(choose_isa(compilers, options.isa), compilers, prompts, generation)
    return Workshop(home, machine, catalog, reporter)


def _kernels(home: Home, options: BuildOptions, reporter: Reporter) -> Workshop | ShippedKernels:
    catalog = load_catalog(options.shape_folders, home)
    shipped = ShippedKernels.find(home, catalog, options.isa, reporter)
    return shipped or _workshop(home, options, catalog, reporter)


def _engine(home: Home, tools: Sequence[str], options: BuildOptions, reporter: Reporter) -> bool:
    if options.engine.keep and is_usable(home, tools):
        return False
    if shipped_engine.has(tools) and not options.engine.cmake_args:
        return shipped_engine.install(home)
    return engine.ensure_engine(home, tools, _compilers(home, options, reporter), options.engine, reporter)


def _alike(layouts: Collection[str]) -> list[str]:
    """These layouts, and the others that the same weights may be run in."""
    return [each for kind in (LAYOUTS, GROUP_LAYOUTS) if set(kind) & set(layouts) for each in kind]


def _install(
    home: Home, workshop: Workshop | ShippedKernels, options: BuildOptions, *first: Matrices
) -> tuple[Plan, bool]:
    installed = workshop.install(*first)
    record_tiles(home, options.shape_folders)
    return installed


def _obtain(home: Home, request: ModelRequest, reporter: Reporter) -> Path:
    if request.model is None:
        return copy_bundled(home)
    return obtain(
        request.model,
        reporter,
        quant=request.conversion.quant,
        revision=request.revision,
        below=request.below,
        refresh=request.refresh,
        needs_weights=bool(request.conversion.embd_type or request.conversion.ternarize),
    )


def _check(
    home: Home,
    model: Model,
    header: Header,
    kernel: str | None,
    fingerprints: Sequence[Fingerprint],
    reporter: Reporter,
) -> None:
    """Once for each file and build, unless there is something to warn of."""
    files = header.path.resolve(), state_of(header.files)
    stamps = [
        stamp.read(home.bin).get(key)
        for stamp, key in ((Stamp.ENGINE, "settings"), (Stamp.KERNELS, "recipe"))
    ]
    passed = home.output(Output.MODEL_CHECKS) / digest(files, kernel, sources_digest(), stamps, fingerprints)
    if passed.exists():
        return
    fits = fits_in_memory(header)
    can_try = fits and trial.generates_text(header)
    if can_try:
        trial.generate_a_token(home, header, kernel, reporter)
    elif fits and trial.is_bitnet_embedding(header):
        trial.embed_a_text(home, header, kernel, reporter)
    elif not fits:
        reporter.warn(f"{header.path} is larger than the free memory, so no token was generated")
    sound = token_check.check_tokens(home, header.path, model.tokenizer_folder, reporter) and fits
    if can_try and trial.may_have_arm_layout(header):
        sound &= trial.check_perplexity(home, header, reporter)
    if can_try and (fingerprint := fingerprint_check.find_fingerprint(fingerprints, header.path)):
        sound &= _matches(home, fingerprint, header.path, kernel, reporter)
    if sound:
        write_if_changed(passed, "")


def _matches(
    home: Home, fingerprint: Fingerprint, file: Path, kernel: str | None, reporter: Reporter
) -> bool:
    match = fingerprint_check.compare(
        fingerprint,
        file,
        home.bin,
        threads=usable_cores(),
        log=home.log(Log.CHECK),
        reporter=reporter,
        kernel=kernel,
    )
    if match.ok:
        reporter.note(f"{file.name} {match.verdict}.")
    else:
        differences = "; ".join(match.differences)
        reporter.warn(
            f"{file.name} {match.verdict}: {differences}. Please {fingerprint_check.how_to_report()}"
        )
    return match.ok
