"""Writes docs/api.md from the docstrings. Run `make docs` after changing one."""

import inspect
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import gputrees
import gputrees.dask
from gputrees.estimators.base_boosting import BaseBoosting
from gputrees.estimators.base_forest import BaseForest
from gputrees.estimators.base_tree import BaseTree
from gputrees.estimators.persistence import estimator_classes

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
_MODULES = (
    gputrees,
    gputrees.explain,
    gputrees.plot,
    gputrees.export,
    gputrees.dask,
    gputrees.impurity,
)
_ESTIMATORS = {
    name: kind for name, kind in sorted(estimator_classes().items()) if "Imported" not in name
}
_BASES = {"single trees": BaseTree, "forests": BaseForest, "boosters": BaseBoosting}
_HEAD = """# API reference

<!-- `make docs` writes this page from the docstrings. Edit those. -->

`help()` shows the same text. Estimators also have scikit-learn's `get_params` and `set_params`, and
boosters its `set_callbacks`.
A `*` in a name stands for each of its endings, such as `Classifier` and `Regressor`.
"Forests" are `RandomForest*` and `ExtraTrees*`.

[Estimators](#estimators) · [Parameters](#parameters) · [Methods](#methods) ·
[Fitted attributes](#fitted-attributes) · {modules}
"""


class Entry(NamedTuple):
    """A parameter, an attribute or a result in a docstring."""

    name: str
    kind: str
    text: str


def read_docstring(item):
    """The text before any section, and each section's text by its title."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(item.__doc__ or ""), flags=re.M)
    return parts[0].strip(), dict(zip(parts[1::2], parts[2::2], strict=True))


def entries_of(item, section):
    """A line at the margin starts an entry, and the indented lines below it describe it."""
    text = read_docstring(item)[1].get(section, "") + "\n"
    entries = []
    for head, body in re.findall(r"^(\S.*)\n((?:    .*\n)*)", text, re.M):
        name, _, kind = head.partition(" : ")
        entries.append(Entry(name, kind, _one_line(body)))
    return entries


def _one_line(text):
    return " ".join(text.split())


def _call(name, function):
    """Its signature, without annotations."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    signature = signature.replace(parameters=parameters, return_annotation=signature.empty)
    return name + str(signature).replace("'", '"')


def _code(names):
    return ", ".join(f"`{name}`" for name in names.split(", "))


def _table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    escaped = ([cell.replace("|", "\\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def _groups():
    """Sets of estimators that have a short name, the largest first."""
    groups = {"all": set(_ESTIMATORS)}
    for plural, base in _BASES.items():
        groups[plural] = {name for name, kind in _ESTIMATORS.items() if issubclass(kind, base)}
    for task in ("Classifier", "Regressor"):
        for plural in ["all", *_BASES]:
            members = {name for name in groups[plural] if name.endswith(task)}
            groups[f"{plural} for {'classes' if task == 'Classifier' else 'numbers'}"] = members
    for name in _ESTIMATORS:
        family = re.sub("(Classifier|Regressor|Ranker)$", "*", name)
        groups.setdefault(f"`{family}`", set()).add(name)
    return sorted(groups.items(), key=lambda group: -len(group[1]))


def _in_short(names):
    labels, remaining = [], set(names)
    for label, members in _groups():
        if len(members) > 1 and members <= remaining:
            labels.append(label)
            remaining -= members
    return ", ".join([*labels, *map(_code, sorted(remaining))])


def _members(kind):
    """The public methods and properties that gputrees defines, by name."""
    members = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("gputrees"):
            members |= {name: member for name, member in vars(base).items() if name[0] != "_"}
    return {name: member for name, member in members.items() if member.__doc__}


def _shared_table(header, rows_of):
    """Each distinct row of any estimator once, with the estimators that have it."""
    owners = defaultdict(list)
    for name, kind in _ESTIMATORS.items():
        for row in rows_of(kind):
            owners[row].append(name)
    return _table([*header, "Of"], [[*row, _in_short(owners[row])] for row in sorted(owners)])


def _parameter_rows(kind):
    for name, values, text in entries_of(kind, "Parameters"):
        yield _code(name), values.partition(", default=")[0], text


def _method_rows(kind):
    for name, member in _members(kind).items():
        if inspect.isfunction(member) and name != "get_metadata_routing":
            details = [
                f"<br>{_code(entry.name)}: {entry.text}"
                for entry in entries_of(member, "Parameters")
                if entry.text
            ]
            summary = _one_line(read_docstring(member)[0])
            yield f"`{_call(name, member)}`", summary + "".join(details)


def _attribute_rows(kind):
    for name, _, text in entries_of(kind, "Attributes"):
        yield _code(name), text
    for name, member in _members(kind).items():
        if isinstance(member, property):
            yield _code(name), _one_line(read_docstring(member)[0])


def _describe(name, item):
    yield f"### {name}"
    if inspect.isfunction(item) or name in _ESTIMATORS:
        yield f"`{_call(name, item)}`"
    yield read_docstring(item)[0]
    if name in _ESTIMATORS:
        return
    for section in ("Parameters", "Attributes", "Returns"):
        if entries := entries_of(item, section):
            rows = [[_code(name), kind, text] for name, kind, text in entries]
            yield _table([section, "Type", "Meaning"], rows)
    is_result = inspect.isclass(item) and name not in gputrees.__all__
    if is_result and (rows := list(_method_rows(item))):
        yield _table(["Methods", "Meaning"], rows)


def _public_items(module):
    for name in sorted(module.__all__):
        item = getattr(module, name)
        if callable(item) and name not in _ESTIMATORS:
            yield name, item


def render():
    """The whole page."""
    links = (f"[`{m.__name__}`](#{m.__name__.replace('.', '')})" for m in _MODULES)
    blocks = [_HEAD.format(modules=" · ".join(links)).strip(), "## Estimators"]
    for name, kind in _ESTIMATORS.items():
        blocks += _describe(name, kind)
    blocks += ["## Parameters", _shared_table(["Name", "Values", "Meaning"], _parameter_rows)]
    blocks += ["## Methods", _shared_table(["Call", "Meaning"], _method_rows)]
    blocks += ["## Fitted attributes", _shared_table(["Name", "Meaning"], _attribute_rows)]
    for module in _MODULES:
        blocks += [f"## {module.__name__}"]
        for name, item in _public_items(module):
            blocks += _describe(name, item)
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
