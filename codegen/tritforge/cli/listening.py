"""What `serve` and `worker` share: running until they are told to stop."""

from tritforge.cli.console import RichReporter
from tritforge.runtime.service import Service, run_service


def run_until_stopped(service: Service, shown: str, ready: str, reporter: RichReporter) -> None:
    """`shown` is the one line of standard output, which a script can wait for."""
    answered = False

    def announce() -> None:
        nonlocal answered
        answered = True
        reporter.done(ready)
        reporter.note("Ctrl-C stops it." + ("" if service.verbose else f" Its log is {service.log}"))
        print(shown, flush=True)

    try:
        run_service(service, announce, reporter)
    except KeyboardInterrupt:
        if not answered:
            raise
        reporter.note("Stopped.")
