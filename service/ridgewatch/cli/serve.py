"""`ridgewatch serve`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ridgewatch.cli.options import ConfigOption, keep_pandas_out
from ridgewatch.settings import DEFAULT_DATABASE, DEFAULT_LISTEN, Settings, read_token, secret


class Level(StrEnum):
    info = "info"
    warning = "warning"
    error = "error"


def option(name: str, help: str, **more: Any) -> Any:
    return Option(f"--{name}", envvar=f"RIDGEWATCH_{name.upper().replace('-', '_')}", help=help, **more)


def serve(
    config: ConfigOption = None,
    listen: Annotated[
        str, option("listen", "Beyond loopback, a token is needed.", metavar="HOST:PORT")
    ] = DEFAULT_LISTEN,
    database: Annotated[
        str | None,
        option("database", "sqlite:///FILE or postgresql://…", metavar="URL", show_default=DEFAULT_DATABASE),
    ] = None,
    database_file: Annotated[Path | None, option("database-file", "A file that holds that URL.")] = None,
    token_file: Annotated[Path | None, option("token-file", "A file that holds RIDGEWATCH_TOKEN.")] = None,
    ingest_token_file: Annotated[
        Path | None,
        option("ingest-token-file", "A file that holds RIDGEWATCH_INGEST_TOKEN, which can only send."),
    ] = None,
    allow_anonymous: Annotated[
        bool, option("allow-anonymous", "Listen beyond loopback without a token.")
    ] = False,
    allowed_host: Annotated[
        list[str] | None,
        option("allowed-host", "Another name to answer to, such as a proxy's.", metavar="NAME"),
    ] = None,
    protect_metrics: Annotated[bool, option("protect-metrics", "Ask for the token at /metrics too.")] = False,
    log_level: Annotated[Level, option("log-level", "What to log.", case_sensitive=False)] = Level.info,
) -> None:
    """Run the daemon: take events, learn, and export metrics."""
    settings = Settings(
        listen=listen,
        database=(secret("DATABASE", database_file) if database_file else database) or DEFAULT_DATABASE,
        token=read_token("TOKEN", token_file),
        ingest_token=read_token("INGEST_TOKEN", ingest_token_file),
        allow_anonymous=allow_anonymous,
        allowed_hosts=tuple(name for names in allowed_host or () for name in names.split(",")),
        protect_metrics=protect_metrics,
        log_level=log_level,
    )
    from ridgewatch.config import load

    loaded = load(config)
    keep_pandas_out()
    from ridgewatch import daemon

    daemon.serve(loaded, settings)
