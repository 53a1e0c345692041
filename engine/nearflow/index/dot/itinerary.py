"""Which cells each query visits, and in what order.

First each query alone scans its nearest cell, which gives it a close bound. That bound rules cells out. Then each cell
is scanned once, for all the queries that still need it.

Under a finite effort a query also skips the cells that rank far behind its nearest: by more than the effort times its
squared reach. A query that lacks k rows has an infinite reach, so its answer is never short.
"""

import math
from typing import NamedTuple

import numpy as np

from nearflow.index.dot.atlas import Chart
from nearflow.index.dot.codes import AT_PLAY, Coding, aim
from nearflow.index.dot.routing import GROUP, LIFT, MOST_RATE, least_rank, measure_gaps, reachable
from nearflow.index.dot.seeding import new_scores, seed
from nearflow.index.dot.tile import allowance
from nearflow.index.machine.compiling import compiled, inner
from nearflow.index.machine.native import address, int64, lowest_bit, pointer
from nearflow.index.searching.batch import QueryBatch, same_place
from nearflow.index.searching.refine import Search
from nearflow.index.searching.screen import RUN
from nearflow.index.searching.walk import Walk, visit
from nearflow.index.table.chains import Links
from nearflow.vectors import Array

_LEAST_TRUST = 0.05
_MOST_FIRST = 32  # Cells that a query scans alone, in search of its first k rows.


class Trip(NamedTuple):
    """The queries' points, and scratch."""

    coding: Coding
    bodies: Array
    effort: float
    trusts: Array
    scores: Array
    gaps: Array  # by position: the squared distance from the query at hand.
    needs: Array  # [query of the space, group]: a bit for each cell that it has yet to visit.
    visitors: Array  # [cell of the group at hand, n]
    counts: Array  # of those visitors.


def trusts(batch: QueryBatch) -> Array:
    """The share of its play that each query allows for: 1 gives a certain bound.

    Tails and rounding errors are seldom parallel, so an approximate search counts on only a part of their product. Not
    so under a radius, which may well be there to find near copies, whose tails are.
    """
    return np.where(batch.search.bounds < math.inf, 1.0, min(_LEAST_TRUST + batch.effort.level, 1.0))


def scan(
    batch: QueryBatch, queries: Array, walk: Walk, links: Links, chart: Chart, coding: Coding, bodies: Array
) -> None:
    groups, count = len(chart.table), len(queries)
    gaps, needs = np.empty(groups * GROUP, np.float32), np.empty((count, groups), np.uint16)
    visitors, counts = np.empty((GROUP, count), np.int64), np.empty(GROUP, np.int64)
    trip = Trip(coding, bodies, batch.effort.level, trusts(batch), new_scores(count), gaps, needs, visitors, counts)
    _scan(batch.search, walk, links, chart, trip, queries, batch.places)


@compiled
def _scan_cell(
    search: Search, walk: Walk, links: Links, chart: Chart, trip: Trip, cell: int, queries: Array, first: int
) -> None:
    if cell >= len(links.heads) or links.heads[cell] < 0:
        return
    block = int64(links.heads[cell])
    for q in queries:
        aim(trip.coding, trip.bodies[q], chart.centres[cell], walk.probes + q * walk.probe_bytes)
        pointer(walk.probes + q * walk.probe_bytes + AT_PLAY, np.float32)[0] *= trip.trusts[q]
    if first and not len(search.radii):
        block = seed(search, walk, links, block, queries, trip.scores)
    visit(search, walk, links, block, queries, int64(RUN))


@inner
def _set_out(
    search: Search, walk: Walk, links: Links, chart: Chart, trip: Trip, place: int, query: Array, needs: Array
) -> None:
    """Scan the nearest cells for one query until it has a bound, and note which others it needs."""
    q, start, gaps = query[0], chart.groups[place, 0], trip.gaps
    table = chart.table[start : chart.groups[place, 1]]
    measure_gaps(table, trip.bodies[q], gaps)
    nearest, best = least_rank(table, gaps, 1.0)
    position, rank = nearest, best
    for _ in range(0 if len(search.radii) else _MOST_FIRST):
        _scan_cell(search, walk, links, chart, trip, chart.cell_at[start * GROUP + position], query, int64(1))
        gaps[position] = math.inf
        if search.bounds[q] < math.inf:
            break
        position, rank = least_rank(table, gaps, 1.0)
        if rank == math.inf:
            break
    spare, growth = allowance(walk.probes + q * walk.probe_bytes, search.bounds[q])
    home = table[nearest // GROUP]
    reach = spare + home[LIFT, nearest % GROUP] + growth * home[MOST_RATE, nearest % GROUP]
    worst = best + trip.effort * reach if reach > 0 else math.inf
    for group in range(len(table)):
        needs[group] = reachable(address(table[group]), address(gaps) + 4 * GROUP * group, spare, growth, worst)


@inner
def _visit_group(
    search: Search, walk: Walk, links: Links, chart: Chart, trip: Trip, start: int, group: int, queries: Array
) -> None:
    for lane in range(GROUP):
        trip.counts[lane] = 0
    for n in range(len(queries)):
        bits = int64(trip.needs[n, group])
        while bits:
            lane = lowest_bit(bits)
            trip.visitors[lane, trip.counts[lane]] = queries[n]
            trip.counts[lane] += 1
            bits &= bits - 1
    for lane in range(GROUP):
        if trip.counts[lane]:
            cell = chart.cell_at[(start + group) * GROUP + lane]
            _scan_cell(search, walk, links, chart, trip, cell, trip.visitors[lane][: trip.counts[lane]], int64(0))


@compiled
def _scan(search: Search, walk: Walk, links: Links, chart: Chart, trip: Trip, queries: Array, places: Array) -> None:
    last = 0
    while last < len(queries):
        own, place = queries[last : same_place(queries, places, last)], places[queries[last]]
        last += len(own)
        if place >= len(chart.only):
            continue
        start, end = chart.groups[place, 0], chart.groups[place, 1]
        if chart.only[place] >= 0:
            _scan_cell(search, walk, links, chart, trip, chart.only[place], own, int64(1))
        elif end > start:
            for n in range(len(own)):
                _set_out(search, walk, links, chart, trip, place, own[n : n + 1], trip.needs[n])
            for group in range(end - start):
                _visit_group(search, walk, links, chart, trip, start, group, own)
