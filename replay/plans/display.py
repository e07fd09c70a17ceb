"""Plans and stores as a notebook shows them. Every cell is text, whatever a symbol or a note holds."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from replay.notes import is_lacking
from replay.plans.manifest import Manifest
from resources.core.wording import listing

_ROWS_SHOWN, _NAMES_SHOWN = 20, 5


def plan_html(manifest: Manifest, path: str) -> str:
    query, state = manifest["query"], "complete" if manifest["complete"] else "INCOMPLETE"
    facts = {**query, "as_of": manifest["as_of"], "fingerprint": manifest.get("fingerprint"), "path": path}
    feeds = [{"feed": name, **feed} for name, feed in manifest["feeds"].items()]
    gaps = sorted(manifest["gaps"], key=lambda gap: not is_lacking(gap))
    return page(
        f"Plan {manifest['id']}: {manifest['records']:,} events, {state}",
        table([facts], ["from", "to", *facts.keys() & {"warmup"}, "timeline", "clock", "as_of"]),
        table(feeds, ["feed", "kind", "venue", "timeframe", "calendar", "symbols", "records"]),
        table(gaps, ["feed", "symbol", "from", "to", "reason", "state", "note"]),
        table([facts], ["fingerprint", "path"]),
    )


def page(title: str, *tables: str) -> str:
    # The classes keep two dollar signs from being typeset as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{escape(title)}</b></p>{"".join(tables)}</div>'


def table(rows: Sequence[Mapping[Any, Any]], names: Sequence[str]) -> str:
    if not rows:
        return ""
    lines = ["".join(f"<th>{name}</th>" for name in names)]
    lines += (
        "".join(f"<td>{escape(_text(row.get(name)))}</td>" for name in names) for row in rows[:_ROWS_SHOWN]
    )
    if len(rows) > _ROWS_SHOWN:
        lines.append(f'<td colspan="{len(names)}">and {len(rows) - _ROWS_SHOWN:,} more</td>')
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _text(value: Any) -> str:
    if isinstance(value, list):
        return listing(value, _NAMES_SHOWN)
    if value is None or value != value:  # pandas has NaN and NaT for nothing
        return ""
    return f"{value:,}" if isinstance(value, int) else str(value)
