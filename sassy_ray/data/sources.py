"""Where the published datasets come from."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Remote:
    """A file that is downloaded on first use."""

    url: str
    sha256: str | None  # the hash, or its first digits where only those are published; None if unknown
    size: int  # bytes, roughly, for plans
    option: str  # the option that takes a local copy instead


_TUDATALIB = "https://tudatalib.ulb.tu-darmstadt.de/bitstream/handle/tudatalib"
DATASETS = {
    "clevr-hans3": Remote(f"{_TUDATALIB}/2611/CLEVR-Hans3.zip", None, 2_400_000_000, "--data"),
    "clevr-hans7": Remote(f"{_TUDATALIB}/2618/CLEVR-Hans7.zip", None, 5_500_000_000, "--data"),
}
PUBLISHED_COUNTS = {"clevr-hans3": (9000, 2250, 2250), "clevr-hans7": (21000, 5250, 5250)}
