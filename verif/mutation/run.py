"""Trying each drawn mutant on the tests, and the report."""

import argparse
import multiprocessing
import sys
import tomllib
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

from amaranth.hdl import UnusedElaboratable

from minimaia_hw.chip import Chip

from . import draw, suites
from .on_chip import CONFIGS

TARGET = 0.95
"""The share of the mutants that change behaviour which the tests must catch."""
HARMLESS = Path(__file__).with_name("harmless.toml")
CAUGHT, EXCUSED, SURVIVED = "caught", "harmless", "survived"
_ROUTES = {}
"""The suites of each block. Workers inherit them, as they cannot be pickled."""


def reasons():
    """Why each harmless mutant is, by its name."""
    return {
        each["mutant"]: each["reason"] for each in tomllib.loads(HARMLESS.read_text()).get("harmless", [])
    }


def population(hooks):
    """Every mutant, by block."""
    blocks, seen = defaultdict(list), set()
    plain = {name: replace(config, sram_ecc=False) for name, config in CONFIGS.items()}
    for config, block in (
        (plain["fpga"], None),
        (plain["tile"], None),
        (plain["mx"], None),
        (plain[suites.SMALL_MESH], draw.MESH),
        (CONFIGS[suites.PROTECTED], draw.ECC),
        (plain[suites.PORTED], draw.NETWORK),
    ):
        found = [mutant for mutant in hooks.elaborate(Chip(config))[1] if mutant not in seen]
        seen.update(found)
        for mutant in found:
            blocks[block or mutant.folder].append(mutant)
    return dict(sorted(blocks.items(), key=lambda item: (item[0] in draw.ON_TOP, item[0])))


def caught_by(route, mutants):
    """Each of `mutants` that fails a test. A suite tries only those that the suites before it missed."""
    alive = list(mutants)
    for suite in route:
        if not (held := [mutant for mutant in alive if mutant in suite.mutants]):
            continue
        print(f"{suite}: trying {len(held)}", flush=True)
        for mutant, failure in suite.failures(held):
            if failure:
                print(f"  {describe(mutant)}\n      fails {failure[:120]}", flush=True)
                alive.remove(mutant)
                yield mutant


def _caught_in(blocks):
    return {mutant for block, mutants in blocks.items() for mutant in caught_by(_ROUTES[block], mutants)}


def describe(mutant):
    site = mutant.site
    change = mutant.change + f" ({mutant.detail})" * bool(mutant.detail)
    return f"{mutant.id} {site.file}:{site.line}: {site.code} -> {change}"


def report(blocks):
    """Print the verdicts of `blocks` as a table, and the survivors. Returns whether the target is met."""
    rows = {block: Counter(each.values()) for block, each in blocks.items()}
    verdicts = {mutant: verdict for each in blocks.values() for mutant, verdict in each.items()}
    rows["all"] = total = Counter(verdicts.values())
    columns = (CAUGHT, EXCUSED, SURVIVED)
    print(f"\n{'block':<8}" + "".join(f"{name:>10}" for name in ("planted", *columns)))
    for block, row in rows.items():
        print(f"{block:<8}" + "".join(f"{n:>10}" for n in (row.total(), *(row[name] for name in columns))))
    for mutant in (mutant for mutant, verdict in verdicts.items() if verdict == SURVIVED):
        print(f"\nSurvived: {describe(mutant)}\n  mutant = '''{mutant}'''")
    harmful = total[CAUGHT] + total[SURVIVED]
    share = total[CAUGHT] / harmful if harmful else 1
    print(f"\nCaught {total[CAUGHT]} of {harmful} that are not harmless: {share:.1%}, to reach {TARGET:.0%}")
    return share >= TARGET


def main(hooks):
    parser = argparse.ArgumentParser("python -m verif.mutation", description=__doc__)
    parser.add_argument(
        "only", nargs="*", metavar="BLOCK|ID", help="try only these; an id is tried even if harmless"
    )
    parser.add_argument("--seed", type=int, default=draw.SEED, help="of the draw (default: %(default)s)")
    parser.add_argument("--count", type=int, default=draw.COUNT, help="about how many (default: %(default)s)")
    parser.add_argument("--list", action="store_true", help="print the draw, and run nothing")
    args = parser.parse_args()
    if args.count < 1:
        parser.error(f"--count must be 1 or more, not {args.count}")
    warnings.simplefilter("ignore", UnusedElaboratable)

    possible = population(hooks)
    drawn, harmless = draw.draw(possible, args.seed, args.count), reasons()
    if unknown := {*args.only} - {*drawn, *(mutant.id for mutant in chain(*drawn.values()))}:
        parser.error(f"the draw has no block or id {', '.join(sorted(unknown))}: see --list")
    counts = (sum(map(len, blocks.values())) for blocks in (drawn, possible))
    print("Drew {} of {:,} possible mutants with seed {}".format(*counts, args.seed))
    for name in sorted(harmless.keys() - map(str, chain(*possible.values()))):
        print(f"No longer in the design, but still in {HARMLESS.name}: {name}")
    verdicts = defaultdict(dict)
    for block, mutants in drawn.items():
        for mutant in mutants:
            if not args.only or {block, mutant.id} & {*args.only}:
                verdicts[block][mutant] = EXCUSED if str(mutant) in harmless else SURVIVED
    if args.list:
        print("\n".join(f"{block:<8}{describe(mutant)}" for block in verdicts for mutant in verdicts[block]))
        return

    _ROUTES.update(suites.routes(hooks, drawn))
    tried = {
        block: [each for each in mutants if mutants[each] == SURVIVED or each.id in args.only]
        for block, mutants in verdicts.items()
    }
    # The NIC's mutants take as long as all the others, and share no suite with them.
    halves = [{draw.NETWORK: tried.pop(draw.NETWORK, [])}, tried]
    try:
        with multiprocessing.get_context("fork").Pool(len(halves)) as pool:
            caught = set().union(*pool.imap_unordered(_caught_in, halves))
    except suites.BrokenRunError as error:
        sys.exit(f"No score: {error}")
    for mutants in verdicts.values():
        mutants.update(dict.fromkeys(caught & mutants.keys(), CAUGHT))
    if not report(verdicts):
        sys.exit(1)
