"""Reversi self-play that swaps its weights as it plays, with convolt and then with PyTorch.

At each step every game tries its eight likeliest moves, so the batch changes from call to call.
"""

import argparse
import copy
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import convolt

Array = NDArray[Any]

LEAVES, PLANES, CELLS = 8, 8, 64
PASS = CELLS
SWAP_STEP = 30  # the middle of a game


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(layer(width, width, 3), nn.ReLU(), layer(width, width, 3))

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(x + self.body(x))


class Network(nn.Module):
    def __init__(self, blocks: int, width: int = 96) -> None:
        super().__init__()
        self.tower = nn.Sequential(layer(PLANES, width, 3), nn.ReLU(), *(Block(width) for _ in range(blocks)))
        self.policy = nn.Sequential(layer(width, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(2 * CELLS, CELLS + 1))
        self.value = nn.Sequential(
            layer(width, 1, 1), nn.ReLU(), nn.Flatten(), nn.Linear(CELLS, 256), nn.ReLU(), nn.Linear(256, 1), nn.Tanh()
        )

    def forward(self, board: Tensor, legal: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
        x = self.tower(board)
        logits = self.policy(x).float() / temperature
        return logits.masked_fill(~legal, -1e9).softmax(1), self.value(x)


def layer(channels: int, filters: int, side: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, filters, side, padding=side // 2, bias=False), nn.BatchNorm2d(filters))


def trained_further(network: nn.Module) -> dict[str, Tensor]:
    """Stands for a training run."""
    state = network.state_dict()
    return {key: x * (1 + 0.1 * torch.rand_like(x)) if x.is_floating_point() else x for key, x in state.items()}


# Boards are 64-bit words, many at a time. Each shift moves in four directions at once.
_SHIFTS = np.array([[1], [7], [8], [9]], np.uint64)
_NOT_FIRST, _NOT_LAST, _ALL = 0xFEFEFEFEFEFEFEFE, 0x7F7F7F7F7F7F7F7F, 2**64 - 1
_AFTER_UP = np.array([[_NOT_FIRST], [_NOT_LAST], [_ALL], [_NOT_FIRST]], np.uint64)
_AFTER_DOWN = np.array([[_NOT_LAST], [_NOT_FIRST], [_ALL], [_NOT_LAST]], np.uint64)
_STEPS: tuple[Callable[[Array], Array], ...] = lambda x: x << _SHIFTS & _AFTER_UP, lambda x: x >> _SHIFTS & _AFTER_DOWN
_MOVE_BITS = np.array([1 << cell for cell in range(CELLS)] + [0], np.uint64)


class Positions(NamedTuple):
    mine: Array  # of the player to move
    theirs: Array

    @staticmethod
    def start(count: int) -> "Positions":
        return Positions(np.full(count, 1 << 28 | 1 << 35, np.uint64), np.full(count, 1 << 27 | 1 << 36, np.uint64))

    def select(self, rows: Array) -> "Positions":
        return Positions(self.mine[rows], self.theirs[rows])

    def moves(self) -> Array:
        ends = np.concatenate([step(self._runs(self.mine, step)) for step in _STEPS])
        return np.asarray(np.bitwise_or.reduce(ends) & ~(self.mine | self.theirs))

    def after(self, moves: Array) -> "Positions":
        placed = _MOVE_BITS[moves]
        runs = [(self._runs(placed, step), step) for step in _STEPS]
        flips = np.bitwise_or.reduce(np.concatenate([run * (step(run) & self.mine != 0) for run, step in runs]))
        return Positions(self.theirs ^ flips, self.mine | placed | flips)

    def features(self) -> tuple[Array, Array]:
        """The network's planes, and which moves are legal. Passing is, where nothing else is."""
        moves, taken = self.moves(), self.mine | self.theirs
        words = np.stack([moves, self.mine, self.theirs, taken, ~moves, ~self.mine, ~self.theirs, ~taken], 1)
        planes = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little")
        return planes.reshape(-1, PLANES, 8, 8), np.column_stack([planes[:, :CELLS].view(bool), moves == 0])

    def _runs(self, start: Array, step: Callable[[Array], Array]) -> Array:
        """The opponent's discs that lie in an unbroken line from `start`."""
        run = step(start) & self.theirs
        for _ in range(5):
            run |= step(run) & self.theirs
        return np.asarray(run)


class Player(NamedTuple):
    evaluate: Callable[[Array, Array, Array], tuple[Array, Array]]
    swap_weights: Callable[[Mapping[str, Tensor]], object]


def compile_network(network: nn.Module, games: int) -> convolt.Engine:
    inputs = {
        "board": convolt.Input((games, PLANES, 8, 8), dtype="uint8"),
        "legal": convolt.Input((games, CELLS + 1), dtype="bool"),
        "temperature": (),
    }
    return convolt.compile(network, inputs, max_batch=games * LEAVES)


def torch_player(network: nn.Module) -> Player:
    """On a GPU: float16, channels last, and batches padded to a few sizes, as cuDNN plans anew for each."""
    device, dtype, multiple = ("cuda", torch.half, 64) if torch.cuda.is_available() else ("cpu", torch.float, 1)
    own: Any = copy.deepcopy(network)
    own.to(device, dtype, memory_format=torch.channels_last)

    @torch.no_grad()
    def evaluate(board: Array, legal: Array, temperature: Array) -> tuple[Array, Array]:
        rows = torch.arange(len(board) + -len(board) % multiple, device=device) % len(board)
        planes, mask = (torch.from_numpy(x).to(device)[rows] for x in (board, legal))
        policy, value = own(planes.to(dtype, memory_format=torch.channels_last), mask, float(temperature))
        return policy[: len(board)].cpu().numpy(), value[: len(board)].float().cpu().numpy()

    return Player(evaluate, own.load_state_dict)


def play(player: Player, games: int, rounds: int, new_weights: Mapping[str, Tensor]) -> dict[str, float]:
    """Each round plays all the games to their end, and swaps the weights once."""
    random, count, evaluating, swapping = np.random.default_rng(0), 0, 0.0, 0.0

    def evaluate(positions: Positions, step: int) -> tuple[Array, Array, Array]:
        nonlocal count, evaluating
        board, legal = positions.features()
        start = time.perf_counter()
        policy, value = player.evaluate(board, legal, np.asarray(1.0 if step < 20 else 0.25, np.float32))
        count, evaluating = count + len(board), evaluating + time.perf_counter() - start
        return policy, value[:, 0], legal

    began = time.perf_counter()
    for _ in range(rounds):
        roots, step = Positions.start(games), 0
        policy, _, legal = evaluate(roots, step)
        while len(policy):
            step += 1
            if step == SWAP_STEP:
                start = time.perf_counter()
                player.swap_weights(new_weights)
                swapping += time.perf_counter() - start
            liking = np.where(legal, (policy + 1e-9) / random.standard_exponential(policy.shape, np.float32), -1)
            best = np.argpartition(-liking, LEAVES, axis=1)[:, :LEAVES]
            game, rank = np.nonzero(np.take_along_axis(legal, best, 1))
            leaves = roots.select(game).after(best[game, rank])
            policy, value, legal = evaluate(leaves, step)

            chosen = np.lexsort((value, game))[np.unique(game, return_index=True)[1]]  # the worst for the opponent
            is_over = (best[game, rank] == PASS) & legal[:, PASS]
            chosen = chosen[~is_over[chosen]]
            roots, policy, legal = leaves.select(chosen), policy[chosen], legal[chosen]
    return {
        "positions": count,
        "positions_per_second": count / (time.perf_counter() - began),
        "positions_per_second_of_evaluation": count / evaluating,
        "swap_ms": 1000 * swapping / rounds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in {"--games": 200, "--rounds": 5, "--blocks": 10}.items():
        parser.add_argument(option, type=int, default=default, help=f"default: {default}")
    args = parser.parse_args()
    network = Network(args.blocks).eval()
    engine, new_weights = compile_network(network, args.games), trained_further(network)
    for name, player in {"convolt": Player(engine, engine.refit), "PyTorch": torch_player(network)}.items():
        play(player, args.games, 1, network.state_dict())  # to warm up
        figures = play(player, args.games, args.rounds, new_weights)
        print(
            f"{name} on {engine.device}: {figures['positions_per_second']:,.0f} positions a second, "
            f"{figures['positions_per_second_of_evaluation']:,.0f} counting only the network's calls; "
            f"new weights take {figures['swap_ms']:.0f} ms"
        )


if __name__ == "__main__":
    main()
