"""Edit `params.yaml` and keep the user's comments."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fabnb.config.params import validate
from fabnb.config.settings import Params
from fabnb.errors import InputError
from fabnb.files import replacing


class ParamsFile:
    """Changes stay in memory until `save`, so a command that fails leaves the file as it was."""

    def __init__(self, root: Path) -> None:
        self._path = root / "params.yaml"
        self._yaml = YAML()
        # Lists keep ruamel's default indent, as `dvc exp run` writes them, so diffs stay small.
        self._yaml.preserve_quotes = True
        self._yaml.width = 4096
        try:
            self._content = self._yaml.load(self._path) or {}
        except YAMLError as error:
            raise InputError(f"params.yaml is not valid YAML: {error}") from None
        self.params()

    def params(self) -> Params:
        return validate(YAML(typ="safe").load(self._text()))

    def section(self, name: str, section: str) -> dict[str, Any]:
        """A section of a study as it is written, with its comments."""
        return dict(self._content.get("studies", {}).get(name, {}).get(section, {}))

    def set_study(self, name: str, sections: dict[str, Any]) -> None:
        """Write these sections of a study, and leave its others alone."""
        studies = self._content.setdefault("studies", {})
        studies.setdefault(name, {}).update(sections)
        _block_style(studies)

    def add_to_run(self, names: list[str], *, only: bool) -> None:
        """List these studies under `run`. With `only`, take the others out."""
        if not isinstance(self._content.get("run"), list):
            self._content["run"] = self.params().run
        listed = self._content["run"]
        # Blank lines and comments below the list hang on its last item, so they move with that.
        comments = listed.ca.items if hasattr(listed, "ca") else {}
        below = comments.pop(len(listed) - 1, None)
        others = [name for name in listed if name not in names]
        for name in others if only else []:
            del listed[listed.index(name)]
        listed.extend([name for name in names if name not in listed])
        if below:
            listed.ca.items[len(listed) - 1] = below
        _block_style(listed)

    def save(self) -> None:
        self.params()  # Raises if the changes are not valid.
        with replacing(self._path) as file:
            file.write_text(self._text(), encoding="utf-8", newline="\n")

    def _text(self) -> str:
        text = io.StringIO()
        self._yaml.dump(self._content, text)
        return text.getvalue()


def _block_style(node: Any) -> None:
    if hasattr(node, "fa"):  # DVC re-wraps flow style, which makes noisy diffs.
        node.fa.set_block_style()
