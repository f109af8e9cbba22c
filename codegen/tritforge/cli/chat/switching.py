"""Going on with a chat on another model."""

from dataclasses import dataclass, replace

from tritforge.cli.chat.display import ctrl_c_stops_only_this
from tritforge.cli.console import RichReporter
from tritforge.cli.run_options import announce
from tritforge.errors import EngineError
from tritforge.host import advice
from tritforge.host.paths import Home
from tritforge.runs.conversation import Conversation
from tritforge.runs.plan import plan_run
from tritforge.runtime.run import RunOptions
from tritforge.runtime.traits import embeds
from tritforge.store.built_shapes import shape_folders
from tritforge.store.details import usable_name
from tritforge.store.inventory import holds_only_an_encoder, stored_models
from tritforge.store.naming import resolve


@dataclass(frozen=True)
class ModelSwitch:
    home: Home
    options: RunOptions  # of the command line
    reporter: RichReporter

    def show(self, chat: Conversation) -> None:
        announce(self.home, chat.client.run, self.reporter)
        models = [model for model in stored_models(self.home) if not holds_only_an_encoder(model.path)]
        if names := [usable_name(self.home, model) for model in models]:
            self.reporter.note(f"On this machine: {', '.join(names)}.")
        self.reporter.note(f"/model NAME changes the model, and {advice.command('models')} lists more.")

    def switch(self, chat: Conversation, model: str) -> None:
        """If that fails or is interrupted, the chat goes on with the model that it had."""
        resolve(self.home, model, shape_folders(self.home))  # a misspelt name costs no restart
        client, before = chat.client, chat.client.run
        client.close()  # first, so that the new model is planned with the memory that it will have
        try:
            with ctrl_c_stops_only_this():
                # These three were chosen for the first model's file.
                options = replace(self.options, quant=None, kernel=None, adapters=())
                run = plan_run(self.home, model, options, self.reporter)
                if embeds(run.model):
                    raise EngineError(f"{model} is an embedding model", remedy="name one that writes text")
                client.restart(run)
        finally:
            if not client.engine.is_running:
                client.restart(before)
        chat.first_kept, chat.tokens = 0, None  # the context and the tokenizer may differ
        announce(self.home, client.run, self.reporter)
        if before.adapters and not client.run.adapters:
            self.reporter.note("The adapters were for the first model, so they are left out.")
