"""Finding what is bought together."""

import json
import time
from argparse import Namespace
from collections.abc import Hashable
from typing import Any

from gpukm import reading
from gpukm.cli import results, rows
from gpukm.cli.results import ITEMSETS, RULES, SUMMARY, Summary

SHOWN = 10


def rules(args: Namespace) -> tuple[Summary, str]:
    """Find the frequent itemsets in some baskets, and the rules among them."""
    from gpukm.cli.labels import rows_as_text
    from gpukm.methods.itemsets import mine
    from gpukm.methods.rules import Rule, association_rules
    from gpukm.reading import baskets

    association_rules([], args.min_confidence, args.min_lift)  # Bad thresholds are refused before the work.
    results.check_holds_no(args.output, "fit", "sweep", "reduction", "prediction")
    files = reading.files_in(args.data)
    results.check_output(args.output, [RULES, ITEMSETS, SUMMARY], [file.path for file in files])
    results.check_replaceable(args.output, [RULES, ITEMSETS, SUMMARY])
    (given, notes), began = baskets.read(files, rows.options(args)), time.perf_counter()
    itemsets, where = mine(given, args.min_support, args.max_len, args.backend)
    found, (n, items) = association_rules(itemsets, args.min_confidence, args.min_lift), given.table.shape
    summary: Summary = {"baskets": n, "items": items, "itemsets": len(itemsets), "rules": len(found)}
    summary |= {name: getattr(args, name) for name in ("min_support", "min_confidence", "min_lift", "max_len")}
    summary |= {"backend": where, "seconds": round(time.perf_counter() - began, 4), "notes": notes}
    rule_lines: list[tuple[Any, ...]] = [(_listed(left), _listed(right), *figures) for left, right, *figures in found]
    tables = {
        RULES: [Rule._fields, *rule_lines],
        ITEMSETS: [("items", "support", "baskets"), *((_listed(items), *figures) for items, *figures in itemsets)],
    }
    outputs: results.Outputs = {name: results.text(rows_as_text(lines).decode()) for name, lines in tables.items()}
    shown = ["{} -> {}  support {:.3g}, confidence {:.3g}, lift {:.3g}".format(*line) for line in rule_lines[:SHOWN]]
    verdict = f"Found {len(itemsets):,} itemsets and {len(found):,} rules in {n:,} baskets of {items:,} items"
    return summary, "\n".join([*notes, *shown, verdict, results.write(args.output, outputs, summary)])


def _listed(items: frozenset[Hashable]) -> str:
    return json.dumps(sorted(items, key=str), ensure_ascii=False, default=str)
