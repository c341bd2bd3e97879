"""Generate `docs/api.md` from the signatures and docstrings of the public API.

Usage: python -m tools.generate_api_reference
"""

import ast
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from typing import Any

REFERENCE_PATH = Path(__file__).parent.parent / "docs/api.md"
PUBLIC_NAMES = {
    "dataset": "masks_to_boxes ConversionResult dataset_status sync_dataset",
    "duplicates": "group_scenes",
    "review": "review ReviewResult QueueFilter get_image_history",
    "sfr": "build_sfr SfrSummary Recipe render_canvases plan_canvases",
    "train": "train Settings TrainingResult run_settings evaluate_run evaluate_model predict",
    "evaluation": "evaluate_results EvaluationResult compare_methods format_comparison "
    "score_detections read_results find_results",
    "audit": "check_dataset CheckResult drop_leaks restore_leaks write_report",
    "export": "export_dataset ExportSummary copy_coco",
    "masks.foreground": "Foreground",
    "masks.grouping": "group_pieces one_box_per_piece",
    "demo": "run_demo",
    "boxes": "Box",
    "errors": "RcodError SkippedFile",
}
_INTRODUCTION = """\
# Python API

This page is generated from the docstrings by `make docs`. Paths can be strings or `Path` objects.
Invalid input raises `rcod_data.errors.RcodError`. An invalid file among valid ones is listed in the
result's `skipped` instead, so check that field.
"""
_MAX_SIGNATURE_WIDTH = 88


def format_declaration(definition: Any) -> str:
    """Return the signature of the function `definition`, or the fields of the class."""
    source = textwrap.dedent(inspect.getsource(definition))
    node = ast.parse(source).body[0]
    if isinstance(node, ast.ClassDef):
        lines = source.splitlines()
        fields = [
            line
            for field in node.body
            if isinstance(field, ast.AnnAssign)
            for line in lines[field.lineno - 1 : field.end_lineno]
        ]
        header = lines[node.lineno - 1]
        return "\n".join([header, *fields]) if fields else f"{header} ..."
    assert isinstance(node, ast.FunctionDef)
    signature = inspect.signature(definition)
    parameters = [item.replace(annotation=item.empty) for item in signature.parameters.values()]
    signature = signature.replace(parameters=parameters, return_annotation=signature.empty)
    declaration = f"{node.name}{signature} -> {ast.unparse(node.returns or ast.Constant(None))}"
    return textwrap.fill(declaration, _MAX_SIGNATURE_WIDTH, subsequent_indent="    ")


def format_docstring(docstring: str) -> str:
    """Return the Google-style `docstring` as Markdown."""
    text = re.sub(r"\n {8,}", " ", docstring)
    text = re.sub(r"(?m)^(Args|Attributes|Returns|Yields|Raises):$", r"**\1**\n", text)
    text = re.sub(r"(?m)^ {4}(\w+): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^ {4}", "", text)


def generate_reference() -> str:
    """Return the content of the reference page."""
    sections = [_INTRODUCTION]
    for module_name, names in PUBLIC_NAMES.items():
        module = import_module(f"rcod_data.{module_name}")
        sections.append(f"## rcod_data.{module_name}\n")
        for name in names.split():
            definition = getattr(module, name)
            docstring = format_docstring(inspect.getdoc(definition) or "")
            sections.append(f"### {name}\n\n```py\n{format_declaration(definition)}\n```\n")
            sections.append(f"{docstring}\n")
    return "\n".join(sections)


if __name__ == "__main__":
    REFERENCE_PATH.write_text(generate_reference(), encoding="utf-8")
