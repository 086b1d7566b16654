"""Index keys for selectors, so that those which may match an object are found without trying every one."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping

from kubeling._apimachinery.selectors import Selector


def selector_keys(selector: Selector, scope: Hashable) -> list[Hashable]:
    """The index keys under which `keys_selecting` finds a selector: each prefix of its exact labels, and their end.

    They form a trie, so that selectors which share some labels, as those of one release do, are still told apart.
    """
    paths: list[tuple[Hashable, ...]] = [(scope,)]
    for label in selector.exact_labels():
        paths.append((*paths[-1], label))
    return [*paths, (*paths[-1], None)]


def keys_selecting(
    labels: Mapping[str, str], scope: Hashable, is_in_use: Callable[[Hashable], object]
) -> list[Hashable]:
    """The index keys of the selectors in a scope, such as a namespace, whose exact labels are all among these."""
    if not is_in_use((scope,)):
        return []
    paths: list[tuple[Hashable, ...]] = [(scope,)]
    for label in sorted(labels.items()):
        paths += [longer for path in paths if is_in_use(longer := (*path, label))]
    return [(*path, None) for path in paths]
