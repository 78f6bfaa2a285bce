"""Drafting and checking the manifests of a whole collection of skills."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

from .measure import Absolute, Relative, Row, Size, at_most, milliseconds
from .system import run, scratch

SHAPES = Path(__file__).parent.parent / "examples" / "onboarding"
# Brings each file to about 10 KB.
FILLER = {
    ".md": "\nAsk before `sync` changes anything, as https://docs.example/sync explains." * 130,
    ".py": "\nitems = [row for row in fetch(f'{base}/items', timeout=30) if row.open]" * 130,
    ".mjs": "\nitems = (await load(`${base}/items`)).filter((row) => row.open === true);" * 130,
    ".sh": '\nif [ -n "$(git status --short | wc -l)" ]; then echo "changed $count"; fi' * 130,
}


def generate(root: Path, count: int) -> list[Path]:
    """Skills in the shapes of the examples, each with hosts of its own."""
    folders = [root / f"skill-{number}" for number in range(count)]
    for folder, shape in zip(folders, cycle(sorted(SHAPES.glob("*/")))):
        for file in (file for file in shape.rglob("*") if file.suffix in FILLER):
            text = file.read_text() + FILLER[file.suffix]
            copy = folder / file.relative_to(shape)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(text.replace(".example", f".{folder.name}.example"))
    return folders


def seconds(count: int) -> dict[str, float]:
    with scratch() as root:
        folders = generate(root, count)
        return {
            command: milliseconds(partial(run, ["skillkey", command, *folders])) / 1000
            for command in ("init", "check")
        }


def rows(size: Size) -> Iterator[Row]:
    count = size.of(2500, 250)
    some, many = seconds(count), seconds(4 * count)
    for command, took in some.items():
        yield Absolute(f"`{command}` on {count:,} skills", took, "s", at_most(10))
        work, peer = f"`{command}` on {4 * count:,} skills", "a quarter as many"
        yield Relative(work, many[command], "s", at_most(5), peer, {peer: took})
