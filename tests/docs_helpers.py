"""Extraction of the examples in the manual."""

import re
import shutil
import subprocess

from helpers import PROJECT

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").glob("*.md"))]

# With an empty PATH, bash expands loops and quotes but starts no program.
_RECORDING_SCRIPT = """\
PATH=
command_not_found_handle() { :; }
source() { :; }
cd() { printf '%s\\t' cd "$@"; echo; }
rcod() { printf '%s\\t' "$@"; echo; }
"""


def list_code_blocks(text):
    """Return the (language, content) of each fenced block in the Markdown `text`."""
    return re.findall(r"^```(\w*)\n(.*?)^```", text, re.M | re.S)


def list_commands(script):
    """Return the arguments of each `rcod` command in `script`, and ["cd", path] for each `cd`."""
    command = [shutil.which("bash"), "-c", _RECORDING_SCRIPT + script]
    output = subprocess.check_output(command, text=True)
    return [line.rstrip("\t").split("\t") for line in output.splitlines()]


def list_examples(text):
    """Return the examples in `text` in order: Python source as a string, a command as a list."""
    examples = []
    for language, block in list_code_blocks(text):
        if language == "python":
            examples.append(block)
        elif language in ("", "sh") and re.search(r"(?m)^\s*rcod ", block):
            examples += list_commands(block)
    return examples
