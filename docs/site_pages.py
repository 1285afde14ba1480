"""MkDocs hooks that make the site's other pages, so that nothing is listed twice.

The README is the home page, and its table of pages is the navigation. The API reference has a page
for each name in the ``__all__`` of the package and of its public modules.
"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

import widemargin
from widemargin._parameters import Parameters

ROOT = Path(__file__).parents[1]


def read(name: str) -> str:
    return (ROOT / name).read_text(encoding="utf-8")


def public_modules() -> list[ModuleType]:
    names = [name for name in dir(widemargin) if name not in widemargin.__all__ and not name.startswith("_")]
    return [widemargin, *(import_module(f"widemargin.{name}") for name in names)]


def page_of(module: ModuleType, name: str) -> str:
    """Within the reference. A name that several modules offer has its page under the first."""
    value = getattr(module, name)
    home = next(m for m in public_modules() if name in m.__all__ and getattr(m, name) is value)
    # Some file systems do not tell `Compression` from `compression`.
    return f"{home.__name__}/{name}{'' if inspect.isclass(value) else '-function'}.md"


def own_names(module: ModuleType) -> list[str]:
    return [name for name in module.__all__ if page_of(module, name).startswith(f"{module.__name__}/")]


def summary(value: object) -> str:
    return " ".join((inspect.getdoc(value) or "").split("\n\n")[0].split()).replace("|", "\\|")


def reference_pages(module: ModuleType) -> Iterator[tuple[str, str]]:
    """The path and the text of a module's table of contents, and of each of its pages."""
    rows = [
        f"| [`{name}`](../{page_of(module, name)}) | {summary(getattr(module, name))} |"
        for name in module.__all__
    ]
    first, _, details = (inspect.getdoc(module) or "").partition("\n\n")
    lines = [f"# {module.__name__}", "", first, "", "| Name | What it is |", "|---|---|", *rows, "", details]
    yield f"reference/{module.__name__}/index.md", "\n".join(lines)
    for name in own_names(module):
        yield f"reference/{page_of(module, name)}", page(module, name)


def page(module: ModuleType, name: str) -> str:
    value, text = getattr(module, name), f"::: {module.__name__}.{name}"
    if not (inspect.isclass(value) and issubclass(value, Parameters)):
        return text
    # The source has no constructor to read, since that is made from the declared parameters.
    signature = inspect.signature(value)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    call = textwrap.fill(f"{name}{inspect.Signature(plain)}", 100, subsequent_indent="    ")
    heading = f"# {module.__name__}.{name}\n\n```python\n{call}\n```"
    return f"{heading}\n\n{text}\n    options: {{show_root_heading: false}}"


def on_config(config: MkDocsConfig) -> None:
    pages = re.findall(r"^\| \[(.*?)\]\(docs/(.*?)\)", read("README.md"), re.MULTILINE)
    reference = [
        {
            module.__name__: [
                f"reference/{module.__name__}/index.md",
                *({name: f"reference/{page_of(module, name)}"} for name in own_names(module)),
            ]
        }
        for module in public_modules()
    ]
    manual = [{title: path} for title, path in pages]
    last = [{"API reference": reference}, {"Changelog": "CHANGELOG.md"}, {"Licence": "licence.md"}]
    config.nav = [{"Home": "index.md"}, *manual, *last]


def on_page_markdown(markdown: str, **_: object) -> str:
    return markdown.replace("](../CHANGELOG.md", "](CHANGELOG.md")


def on_files(files: Files, config: MkDocsConfig) -> None:
    home = read("README.md").replace("](docs/", "](").replace("](LICENSE)", "](licence.md)")
    changes = read("CHANGELOG.md").replace("](docs/", "](")
    pages = [page for module in public_modules() for page in reference_pages(module)]
    pages += [("index.md", home), ("CHANGELOG.md", changes), ("licence.md", read("LICENSE"))]
    for path, text in pages:
        files.append(File.generated(config, path, content=text))
