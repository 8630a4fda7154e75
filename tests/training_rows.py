"""An engine over arrays, with no source or config behind it."""

import numpy as np

from scalebook.statistics.blocks import Blocks, TrainingBlock
from scalebook.statistics.engine import Engine
from scalebook.statistics.folds import Folds
from scalebook.statistics.questions import RoundAnswers, SummaryOf


class CountedBlocks(Blocks):
    def __init__(self, blocks):
        super().__init__()
        self.blocks, self.passes = blocks, 0

    def map(self, function):
        self.passes += 1
        return map(function, self.blocks)


def block_of(numbers, fold=0, levels=None, weights=None, first_row=0):
    matrix = np.array(list(numbers.values()))
    gaps = np.isnan(matrix).any(axis=1)
    return TrainingBlock(fold, tuple(numbers), matrix, gaps, levels or {}, weights, first_row)


def engine_over(values, blocks=12, folds=3, is_by_time=False):
    """The column x, in blocks that go to the folds in turn."""
    runs = enumerate(np.array_split(np.arange(len(values)), blocks))
    kept = [block_of({"x": values[rows]}, index % folds, first_row=int(rows[0])) for index, rows in runs]
    answers = RoundAnswers()
    for block in kept:
        answers = answers.merge(RoundAnswers.of([SummaryOf((), (), with_products=False)], block))
    return Engine(CountedBlocks(kept), Folds(tuple(range(folds)), is_by_time), answers.to(0))


def values_for(engine, held_out):
    folds = engine.folds.learned_from(held_out)
    return np.concatenate([block.numbers[0] for block in engine.blocks.blocks if block.fold in folds])


def asked(*requests):
    return (yield list(requests))
