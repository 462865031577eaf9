#!/usr/bin/env python3
"""Renews crates/model/src/prices.csv from LiteLLM's model_prices_and_context_window.json."""

import argparse
import csv
import json
import re
import sys
import urllib.request
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

PRICES = Path(__file__).resolve().parent.parent / "crates/model/src/prices.csv"
# From LiteLLM's name for a provider to ours. Other providers' prices depend on the deployment or the route.
PROVIDERS = {"anthropic": "anthropic", "gemini": "google", "openai": "openai", "xai": "xai"}
LONG_INPUT = re.compile(r"input_cost_per_token_above_(\d+)k_tokens")

Entry = dict[str, Any]


class Row(NamedTuple):
    model: str
    input: str
    output: str
    cached_input: str
    cache_write: str
    long_above: str
    long_input: str
    long_output: str


def per_million(entry: Entry, field: str) -> str:
    """Empty for a price that is missing or zero, since the list uses zero for prices that it does not know."""
    price = entry.get(field)
    return f"{(Decimal(price) * 1_000_000).quantize(Decimal('1e-6')).normalize():f}" if price else ""


def row_of(model: str, entry: Entry) -> Row:
    tiers = [int(tier[1]) for field in entry if (tier := LONG_INPUT.fullmatch(field)) and entry[field]]
    thousands = min(tiers, default=0)
    long_input = per_million(entry, f"input_cost_per_token_above_{thousands}k_tokens")
    long_output = per_million(entry, f"output_cost_per_token_above_{thousands}k_tokens")
    output = per_million(entry, "output_cost_per_token")
    return Row(
        model=model,
        input=per_million(entry, "input_cost_per_token"),
        output=output,
        cached_input=per_million(entry, "cache_read_input_token_cost"),
        cache_write=per_million(entry, "cache_creation_input_token_cost"),
        long_above=str(thousands * 1000) if long_input else "",
        long_input=long_input,
        long_output=(long_output or output) if long_input else "",
    )


def rows_of(listed: dict[str, Entry]) -> dict[str, Row]:
    rows = {}
    # Where a model is listed with and without its provider's prefix, the prefixed entry comes last and wins.
    for name in sorted(listed, key=lambda name: "/" in name):
        entry = listed[name]
        vendor = entry.get("litellm_provider", "")
        if vendor in PROVIDERS and entry.get("mode") in ("chat", "responses") and not name.startswith("ft:"):
            row = row_of(f"{PROVIDERS[vendor]}:{name.removeprefix(vendor + '/')}", entry)
            if row.input and row.output:
                rows[row.model] = row
    return rows


def read(source: str) -> bytes:
    if not source.startswith(("https://", "http://")):
        return Path(source).read_bytes()
    with urllib.request.urlopen(source, timeout=60) as reply:
        return bytes(reply.read())


def current_rows(path: Path) -> dict[str, Row]:
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return {fields["model"]: Row(**fields) for fields in csv.DictReader(lines)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="the list, as a file or a URL")
    parser.add_argument("version", help="LiteLLM's version, for the credit")
    parser.add_argument("--prices", type=Path, default=PRICES, help="the file to renew")
    arguments = parser.parse_args()
    try:
        renewed = rows_of(json.loads(read(arguments.source), parse_float=Decimal))
        current = current_rows(arguments.prices)
    except (OSError, ValueError, AttributeError, TypeError) as error:
        sys.exit(f"Cannot read the prices: {error}. Nothing was changed.")
    if not renewed:
        sys.exit(f"{arguments.source} has no prices in LiteLLM's format. Nothing was changed.")

    # A snapshot that LiteLLM drops keeps its last price, or it would get the price of its model.
    rows = current | renewed
    with arguments.prices.open("w", newline="") as file:
        file.write(f"# US dollars for a million tokens, as listed by LiteLLM {arguments.version} (MIT).\n")
        file.write("# Written by scripts/renew-prices.py.\n")
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *sorted(rows.values())])
    changed = [model for model, row in current.items() if rows[model] != row]
    print(f"{len(rows)} models, {len(rows) - len(current)} of them new. Changed: {', '.join(changed) or 'none'}.")


if __name__ == "__main__":
    main()
