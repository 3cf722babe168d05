"""Measure speed, then write the table and the plot of the book's speed page.

    python benchmarks/speed.py [MEASURE ...]

Each measure is stored in `benchmarks/speed/` as it ends, with the machine and the versions.
"""

import argparse
import json
import platform
import re
import statistics
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import at_scale
import images
import parts
import peers
import ratios
import torch
from pages import table, with_tables

from rnnrl_lessons.figures import COLOURS, subplots
from rnnrl_lessons.figures.style import to_png

STORE, BOOK = Path(__file__).with_suffix(""), Path(__file__).parents[1] / "book"
PACKAGES = ("torch", "gymnasium", "sb3-contrib", "torchrl", "tianshou", "rsl-rl-lib")
MEASURES = {
    "auto": parts.auto,
    "update": parts.update,
    "images": images.against_the_limit,
    "ratios": ratios.measure,
    "growth": parts.growth,
    "storage": parts.storage,
    "import": parts.importing,
    "unroll": peers.unroll,
    "ppo-steps": peers.ppo_throughput,
    "ppo-images": images.beside_sb3,
    "ppo-batched": at_scale.measure,
    "ppo-carts": at_scale.to_goal,
    "ppo-cartpole": peers.ppo_to_goal,
    "drqn-cartpole": peers.drqn_to_balance,
    "drqn-corridor": peers.drqn_to_recall,
}
CONTESTS = [  # the measure, the peer, what is timed
    ("unroll", "sb3-contrib", "LSTM unroll"),
    ("unroll", "TorchRL", "LSTM unroll"),
    ("unroll", "cut and pad", "LSTM unroll"),
    ("ppo-steps", "sb3-contrib", "PPO, same settings"),
    ("ppo-images", "sb3-contrib", "PPO on images, same CNN"),
    ("ppo-batched", "rsl_rl", "PPO, 512 batched environments"),
    ("ppo-carts", "rsl_rl", "PPO to −4 on 512 carts"),
    ("ppo-cartpole", "sb3-contrib", "PPO to 450 on CartPoleNoVel"),
    ("drqn-cartpole", "Tianshou", "DRQN to 450 on CartPoleNoVel"),
    ("drqn-corridor", "Tianshou", "DRQN to 0.95 on Corridor 20"),
]


def machine() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    name = found[1] if found else platform.processor()
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {platform.system()}"


def versions() -> dict[str, str]:
    found = {"Python": platform.python_version()}
    for name in PACKAGES:
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            continue
    return found


def read() -> dict[str, dict]:
    return {file.stem: json.loads(file.read_text()) for file in sorted(STORE.glob("*.json"))}


def contests_in(stored: dict[str, dict]) -> list[tuple[str, str, str]]:
    return [contest for contest in CONTESTS if contest[0] in stored]


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def median_of(measured: dict, side: str) -> str:
    """One side's median time, and how many of its runs were stopped short of their goal."""
    arrivals = [run["arrived"] for run in measured.get("runs", []) if run["side"] == side]
    if any(arrivals) and not all(arrivals):
        return f"{duration(measured[side])} ({arrivals.count(False)} of {len(arrivals)} stopped)"
    return duration(measured[side])


def tables(stored: dict[str, dict]) -> dict[str, str]:
    """The generated parts of the page, by the name of their marker."""
    data = {name: each["data"] for name, each in stored.items()}
    contests = []
    for measure, peer, label in contests_in(stored):
        cells = [median_of(data[measure], side) for side in ("ours", peer)]
        contests.append(
            [label, peer, *cells, f"{data[measure][peer] / data[measure]['ours']:.1f}×"]
        )
    weights = [
        [side, *(median_of(data["drqn-corridor"], side + end) for end in ("", ", torch's weights"))]
        for side in ("ours", "Tianshou")
    ]

    autos = [row["ratio"] for row in data["auto"]]
    unroll = data["unroll"]
    limits = [
        [
            "LSTM unroll",
            "the same LSTM with no resets",
            f"{unroll['ours'] / unroll['no resets']:.2f}×",
        ],
        [
            f'`method="auto"`, {len(autos)} cases',
            "the best of the four methods",
            f"median {statistics.median(autos):.2f}×, worst {max(autos):.2f}×",
        ],
    ]
    for name, times in data["update"].items():
        algorithm, size = name.split(", ")
        against = f"its networks' bare passes ({duration(times['bare'])})"
        limits.append(
            [
                f"{algorithm.upper()} update, {size} size",
                against,
                f"{times['update'] / times['bare']:.2f}×",
            ]
        )

    for name, times in data["images"].items():
        against = f"its networks' bare passes ({duration(times['bare'])})"
        limits.append([f"{name} images", against, f"{times['learning'] / times['bare']:.2f}×"])
    batched = data["ppo-batched"]
    against = f"its networks' bare passes ({duration(batched['bare'])})"
    limits.append(["PPO, 512 environments", against, f"{batched['ours'] / batched['bare']:.2f}×"])
    limits += [[*name.split("|"), f"{value:.2f}×"] for name, value in data["ratios"].items()]

    grown = data["growth"] | {"PPO, 128 to 1,280 batched environments": batched["growth"]}
    growth = [
        [name, f"{each['time']:.1f}×", f"{each['memory']:.1f}×"] for name, each in grown.items()
    ]
    sizes = [
        [f"A million CartPole steps of replay, stored states: {name}", f"{size:.0f} MB"]
        for name, size in data["storage"].items()
    ]
    sizes.append(["`import rnnrl_lessons`, after torch and Gymnasium", duration(data["import"])])
    setups = {
        (each["machine"], ", ".join(" ".join(pair) for pair in each["versions"].items()))
        for each in stored.values()
    }
    return {
        "peers": table("What is timed|Peer|Ours|Theirs|Speed-up", contests),
        "weights": table("DRQN on Corridor 20|Our initial weights|torch's", weights),
        "limits": table("What is timed|Against|Time taken", limits),
        "growth": table("Ten times the size|Time|Peak memory", growth),
        "sizes": table("What|Cost", sizes),
        "machine": table("Machine|Versions", sorted(map(list, setups))),
    }


def page_with_tables() -> str:
    return with_tables(BOOK / "speed.md", tables(read()))


def plot(stored: dict[str, dict]) -> bytes:
    figure, ax = subplots(size=(6.8, 4.2))
    leads = [
        stored[measure]["data"][peer] / stored[measure]["data"]["ours"]
        for measure, peer, _ in contests_in(stored)
    ]
    labels = [f"{label}\nagainst {peer}" for _, peer, label in contests_in(stored)]
    bars = ax.barh(labels, leads, height=0.6, color=COLOURS[0])
    ax.bar_label(bars, fmt="{:.1f}×", padding=3)
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xlabel="times faster, in CPU time on one thread", xlim=(0, 1.15 * max(leads)))
    ax.tick_params(axis="y", labelsize=8.5, length=0)
    ax.grid(False, axis="y")
    ax.invert_yaxis()
    return to_png(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measures", nargs="*", help=f"default: all of {', '.join(MEASURES)}")
    names = parser.parse_args().measures or list(MEASURES)
    for name in set(names) - MEASURES.keys():
        parser.error(f"There is no measure {name!r}. Choose from {', '.join(MEASURES)}.")
    torch.set_num_threads(1)
    STORE.mkdir(exist_ok=True)
    for name in names:
        try:
            data = MEASURES[name]()
        except ModuleNotFoundError as error:
            parser.error(f"{name} needs {error.name}: run `pip install '.[peers]'`.")
        record = {"format": 1, "machine": machine(), "versions": versions(), "data": data}
        (STORE / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
        print(f"{name}: stored", flush=True)
    (BOOK / "speed.md").write_text(page_with_tables(), encoding="utf-8")
    (BOOK / "speed.png").write_bytes(plot(read()))


if __name__ == "__main__":
    main()
