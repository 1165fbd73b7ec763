"""`jaxcap demo`."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import jaxcap
from jaxcap.commands.flags import Parser
from jaxcap.errors import JaxcapError

_MOST_LINES = 12


def run(arguments: Sequence[str]) -> int:
    parser = Parser("demo", "RUN [--port=N]", "Serves a page, to this machine alone, on which to try a run.")
    parser.add_run(ensemble=False)
    parser.add_argument(
        "--port", type=int, metavar="N", help="on 127.0.0.1 (default: the first free one from 7860)"
    )
    parsed, _ = parser.parse(arguments)
    if not 0 < (1 if parsed.port is None else parsed.port) < 65536:
        raise JaxcapError(f"--port={parsed.port}: give a number from 1 to 65535.")
    page = build_page(jaxcap.load(parsed.run, trust_code=parsed.trust_code))
    print(launch(page, parsed.port), flush=True)
    threading.Event().wait()
    return 0


def launch(page: Any, port: int | None) -> str:
    """Gives the address. Each choice is spelt out, or Gradio's variables could open the page up."""
    import gradio

    theme = gradio.themes.Default(
        font=["system-ui", "sans-serif"], font_mono=["monospace"]
    )  # no font is fetched
    closed = {"share": False, "ssr_mode": False, "mcp_server": False, "enable_monitoring": False}
    options = {"theme": theme, "footer_links": [], "max_file_size": "100mb", "quiet": True}
    return page.launch(
        server_name="127.0.0.1", server_port=port, prevent_thread_lock=True, **closed, **options
    )[1]


def build_page(trained: Any) -> Any:
    os.environ.update(GRADIO_ANALYTICS_ENABLED="False", HF_HUB_DISABLE_TELEMETRY="1")
    try:
        import gradio
    except ImportError:
        raise JaxcapError(
            'jaxcap demo needs the demo extra. Install it with: pip install ".[demo]"'
        ) from None
    from jaxcap.report.page import render_prediction

    config = trained.config
    title = f"{config.name} on {config.data_name}"

    def show(given: Any, further: str = "") -> str:
        try:
            return "".join(each.html() for each in _predictions(trained, given, further))
        except JaxcapError as error:
            return render_prediction(str(error), None)

    with gradio.Blocks(title="jaxcap", analytics_enabled=False) as page:
        gradio.HTML(render_prediction(title, None))
        inputs: list[Any] = []
        if config.features:
            inputs.append(gradio.File(label="Features (.npy or .npz)"))
        elif config.uses("images"):
            # With no mode, Gradio hands over the file as it came, and jaxcap reads it as `predict` does.
            inputs.append(
                gradio.Image(
                    label="Photograph", type="filepath", image_mode=None, sources=["upload"], height=320
                )
            )
        else:
            inputs.append(gradio.Textbox(label="Text", lines=4))
        if config.task == "retrieval":
            inputs.append(gradio.Textbox(label="Sentences to choose from, one a line", lines=4))
        if config.task == "unsupervised_translation":
            inputs.append(gradio.Radio(trained._directions(), value=config.languages, label="Direction"))
        button, output = gradio.Button("Run", variant="primary"), gradio.HTML(elem_id="output")
        button.click(show, inputs, output, api_visibility="private")
    return page


def _predictions(trained: Any, given: str | None, further: str) -> list[Any]:
    config = trained.config
    if not given or not given.strip():
        raise JaxcapError(f"Give {'a photograph' if config.uses('images') else 'some text'} first.")
    if config.uses("languages"):
        if len(lines := _lines(given)) > _MOST_LINES:
            raise JaxcapError(
                f"This page translates up to {_MOST_LINES} lines. For more, use jaxcap predict."
            )
        return trained.predict(lines, **{"languages": further} if further else {})
    if config.uses("images") and given.lower().endswith(
        (".txt", ".json")
    ):  # `predict` would open what they list
        raise JaxcapError("Give one image's own file, not a list.")
    if config.task == "retrieval":
        if not _lines(further):
            raise JaxcapError("Give some sentences to choose from.")
        return trained.predict(given, sentences=_lines(further))
    return trained.predict(given)


def _lines(text: str) -> list[str]:
    return [line for line in text.split("\n") if line.strip()]
