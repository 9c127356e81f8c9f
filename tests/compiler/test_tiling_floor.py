import numpy as np

import sdk
from sdk import ops
from sdk.compiler import plans, tiling_floor
from sdk.ir import Graph, constant, parameter
from tests.support.random_graphs import random_graph

PICO_RAM = 0x4_2000


def convolve(x, channels):
    weights = np.random.default_rng(channels).normal(size=(channels, 1, 1, x.shape[3]))
    return ops.Conv2D()(x, constant(weights, "float32"))


def detector(layers):
    """Row tiles help the wide layers, but the head interleaves whole tensors."""
    x = y = parameter("x", (1, 64, 40, 1), "float32")
    for layer in range(1, 2 * layers + 1):
        y = ops.Tanh()(convolve(y, 64 if layer % 2 else 4))
    parts = [ops.Reshape((1, 2560, channels))(convolve(y, channels)) for channels in (6, 7, 8)]
    return Graph([x], [ops.Concat(2)(*parts)])


def test_a_near_miss_is_refused_without_trying_any_tiling(monkeypatch):
    monkeypatch.delattr(plans, "stripe")
    report = sdk.inspect(detector(12), "pico")
    needed = 2 * 2560 * 21 * 4  # The head's inputs and its result.
    assert not report.fits
    assert f"every plan needs at least {needed:,} bytes" in report.shortfall
    assert report.bytes_short == {"sram": needed - PICO_RAM}


def test_a_short_search_names_the_smallest_plan():
    assert "smallest plan needs" in sdk.inspect(detector(1), "pico").shortfall


def funnel():
    """Each stage has half the rows of the last, so a mild tiling leaves the later ones too large."""
    x = y = parameter("x", (1, 256, 40, 1), "float32")
    for _ in range(3):
        for channels in (64, 1) * 4:
            y = ops.Tanh()(convolve(y, channels))
        y = ops.MaxPool2D((2, 1), (2, 1))(y)
    return Graph([x], [y])


def test_tilings_that_cannot_fit_are_left_out_on_the_way_to_the_same_plan(monkeypatch):
    tried, stripe = [], plans.stripe
    monkeypatch.setattr(plans, "stripe", lambda graph, tiling: tried.append(tiling) or stripe(graph, tiling))
    quick, quick_count = sdk.inspect(funnel(), "pico"), len(tried)
    tried.clear()
    monkeypatch.setattr(plans, "is_long_search", lambda graph, tilings: False)
    thorough = sdk.inspect(funnel(), "pico")
    assert quick.fits
    assert quick.arena_bytes == thorough.arena_bytes
    assert 0 < quick_count < len(tried)


def test_no_tiled_plan_is_below_its_floor(monkeypatch):
    sizes = []

    def try_every_tiling(self, only_smallest):
        for segments, floor in self._tilings.items():
            tiled = self.plan(plans.stripe(self.graph, segments), None)
            sizes.append((floor.bytes, tiled.plan.pools["scratch"].size))
        yield self.plan(self.graph, None)

    monkeypatch.setattr(plans._Partitioned, "ever_smaller", try_every_tiling)
    monkeypatch.setattr(tiling_floor, "_NEAR_PEAK", 0)
    for seed in range(10):
        sdk.inspect(random_graph(seed, layers=8), "host", optimize="ram")
    assert sum(floor > 0 for floor, _ in sizes) > 10
    assert all(floor <= arena for floor, arena in sizes)
