"""The steps of a set-up, in order. Each does nothing when its result is already current."""

import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path

from tritforge.architectures.dimensions import Matmul
from tritforge.convert import Model, ensure_gguf, open_model
from tritforge.convert.conversion import Prepared
from tritforge.convert.options import KERNEL_KEY
from tritforge.engine import build as engine
from tritforge.engine.build import EngineOptions
from tritforge.formats.gguf_header import Header, read_header
from tritforge.host.compilers import find_compilers
from tritforge.host.cpu import usable_cores
from tritforge.host.files import digest, replacing, write_if_changed
from tritforge.host.locking import locked
from tritforge.host.outputs import Output
from tritforge.host.paths import BUNDLED_MODEL, Home
from tritforge.host.progress import Reporter
from tritforge.kernels.build import installed_isa
from tritforge.kernels.plan import Plan
from tritforge.kernels.tuning.search import Machine, Outcome
from tritforge.kernels.workshop import Workshop
from tritforge.shapes.catalog import load_catalog, recognise
from tritforge.shapes.shape_file import ListedModel
from tritforge.shapes.tiles import LAYOUTS, Tile
from tritforge.store.hub import check_finished, download
from tritforge.store.last_model import Selection, remember
from tritforge.targets import Isa, choose_isa
from tritforge.verify import token_check


@dataclass(frozen=True)
class BuildOptions:
    engine: EngineOptions = field(default_factory=EngineOptions)
    isa: str | None = None
    shape_folders: Sequence[Path] = ()
    threads: int | None = None  # to tune for


@dataclass(frozen=True)
class ModelRequest:
    """With neither a folder nor a hub id, the bundled model. With both, downloads go below the folder."""

    folder: Path | None = None
    repo: str | None = None
    revision: str | None = None
    quant: str = "i2_s"
    embd_type: str | None = None
    ternarize: bool = False
    pretuned: bool = False
    reuse: bool = False  # a converted file stays, whatever options made it


@dataclass(frozen=True)
class SetUp:
    selection: Selection
    matmuls: Sequence[Matmul]
    listed: ListedModel | None
    tiles: Sequence[Tile]
    outcomes: Sequence[Outcome]  # of a search made just now
    plan: Plan
    layout: str | None  # None where llama.cpp's own kernels run the file
    did_work: bool


def set_up(home: Home, request: ModelRequest, options: BuildOptions, reporter: Reporter) -> SetUp:
    # Whatever can be refused quickly is refused before the minutes of the engine's build.
    workshop = _workshop(home, options, reporter)
    with exclusive(home, reporter):
        source = _obtain(home, request, reporter)
        check_finished(source)
        output = converted_path(source, request.quant)
        reused = request.reuse and output.is_file()
        model = open_model(source, ternarize=request.ternarize or (reused and request.quant in LAYOUTS))
        listed = recognise(
            workshop.catalog, model.dimensions, request.repo or source.resolve().name, reporter
        )
        gguf = (
            Prepared(output, converted=False)
            if reused
            else ensure_gguf(
                model, output, quant=request.quant, embd_type=request.embd_type, reporter=reporter
            )
        )
        header = read_header(gguf.path)
        layout = layout_of(header, request.quant)

        tiles: Sequence[Tile] = listed.tiles if listed else ()
        outcomes: list[Outcome] = []
        if layout and not request.pretuned:
            outcomes = workshop.tune_quickly(layout, model.matmuls, tiles)
            tiles = workshop.best_tiles(model.matmuls, tiles)
        plan, new_kernels = workshop.install((model.matmuls, tiles))

        compilers = workshop.machine.compilers
        new_engine = engine.ensure_engine(home, engine.FIRST_TOOLS, compilers, options.engine, reporter)
        _check_token_ids(home, model, gguf.path, reporter)
        selection = Selection(gguf.path, layout if layout != layout_of(header, None) else None)
        remember(home, selection)
    did_work = gguf.converted or bool(outcomes) or new_kernels or new_engine
    return SetUp(selection, model.matmuls, listed, tiles, outcomes, plan, layout, did_work)


def build(home: Home, tools: Sequence[str], options: BuildOptions, reporter: Reporter) -> bool:
    """Build the kernels of every listed model, and these tools. Return whether there was anything to do."""
    workshop = _workshop(home, options, reporter)
    with exclusive(home, reporter):
        _, new_kernels = workshop.install()
        return (
            engine.ensure_engine(home, tools, workshop.machine.compilers, options.engine, reporter)
            or new_kernels
        )


def tune(
    home: Home,
    matmuls: Sequence[Matmul],
    listed: Sequence[Tile],
    layouts: Sequence[str],
    options: BuildOptions,
    reporter: Reporter,
) -> tuple[Isa, list[Outcome]]:
    """Search thoroughly, and build the winners into the kernel library."""
    workshop = _workshop(home, options, reporter)
    with exclusive(home, reporter):
        outcomes = [outcome for layout in layouts for outcome in workshop.tune(layout, matmuls, listed)]
        workshop.install((matmuls, workshop.best_tiles(matmuls, listed)))
    return workshop.machine.isa, outcomes


def require_tools(home: Home, tools: Sequence[str], reporter: Reporter) -> str:
    """Build only what is missing or outdated, leaving the user's choices alone. Return the kernels' ISA."""
    if (isa := installed_isa(home)) and engine.is_usable(home, tools):
        return isa
    workshop = _workshop(home, BuildOptions(), reporter)
    with exclusive(home, reporter):
        isa = installed_isa(home) or workshop.install()[0].isa.name
        engine.ensure_engine(home, tools, workshop.machine.compilers, engine.last_options(home), reporter)
    return isa


def present_options(home: Home) -> BuildOptions:
    """For a set-up that was given no build options of its own, and so should change none."""
    return BuildOptions(engine.last_options(home), installed_isa(home))


def _workshop(home: Home, options: BuildOptions, reporter: Reporter) -> Workshop:
    compilers = find_compilers()
    machine = Machine(choose_isa(compilers, options.isa), compilers, options.threads or usable_cores())
    return Workshop(home, machine, load_catalog(options.shape_folders, home), reporter)


def exclusive(home: Home, reporter: Reporter) -> AbstractContextManager[None]:
    return locked(home.lock, lambda: reporter.note("Waiting for another set-up to finish..."))


def converted_path(source: Path, quant: str) -> Path:
    """A model that is one file may share its folder with others, so its name goes into the result's."""
    if source.is_file():
        return source.with_name(f"{source.stem}-{quant}.gguf")
    return source / f"ggml-model-{quant}.gguf"


def _obtain(home: Home, request: ModelRequest, reporter: Reporter) -> Path:
    if request.repo is None:
        return request.folder or _copy_bundled(home.models / BUNDLED_MODEL.name)
    folder = (request.folder or home.models) / request.repo.rpartition("/")[2]
    return download(request.repo, folder, revision=request.revision, quant=request.quant, reporter=reporter)


def _copy_bundled(folder: Path) -> Path:
    """The bundled model goes where a download would, and is an ordinary model from then on."""
    for file in sorted(BUNDLED_MODEL.iterdir()):
        if file.suffix in (".json", ".safetensors") and not (folder / file.name).exists():
            with replacing(folder / file.name) as partial:
                shutil.copyfile(file, partial)
    return folder


def layout_of(header: Header, quant: str | None) -> str | None:
    """The kernels that run a file: those asked for, or else those that it names. None for llama.cpp's own."""
    if not header.has_i2s:
        return None
    return quant if quant in LAYOUTS else str(header.metadata.get(KERNEL_KEY, "i2_s"))


def _check_token_ids(home: Home, model: Model, gguf: Path, reporter: Reporter) -> None:
    passed = home.output(Output.MODEL_CHECKS) / digest(
        gguf.resolve(), gguf.stat().st_mtime_ns, engine.sources_digest()
    )
    if passed.exists():
        return
    if token_check.check_tokens(home, gguf, model.tokenizer_folder, reporter):
        write_if_changed(passed, "")
