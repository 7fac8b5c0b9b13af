"""The reference pages. Each is a template here, whose `<!-- NAME -->` its module fills in from the code."""

from pathlib import Path

from manual.reference import api, cli, findings, job_files, limits, python_client, settings

_PARTS = {
    Path(str(module.__file__)).with_suffix(".md").name.replace("_", "-"): module.parts
    for module in (api, cli, findings, job_files, limits, python_client, settings)
}
PAGES = tuple(_PARTS)


def render(page: str) -> str:
    template = Path(__file__).with_name(page)
    title, text = template.read_text(encoding="utf-8").split("\n", 1)
    for name, part in _PARTS[page]().items():
        text = text.replace(f"<!-- {name} -->", str(part))
    return f"{title}\n\n<!-- ./scripts/docs makes this page from the code and manual/reference/{page}. -->\n{text}"
