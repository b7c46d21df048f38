"""A row of the benchmarks' table, and the kinds of target that it is held to."""

from dataclasses import dataclass, replace

from measuring import Cost

HEADER = "| case | baseline | hipwheel | result | target |\n| --- | --- | --- | --- | --- |"


@dataclass(frozen=True)
class Row:
    case: str
    baseline: str
    ours: str
    result: str
    target: str
    reached: bool

    def __str__(self) -> str:
        target = self.target if self.reached else f"{self.target}: **missed**"
        return f"| {self.case} | {self.baseline} | {self.ours} | {self.result} | {target} |"

    def also(self, result: str, target: str, reached: bool) -> "Row":
        results = ", ".join(filter(None, [self.result, result]))
        return replace(
            self, result=results, target=f"{self.target}, {target}", reached=self.reached and reached
        )

    def in_memory(self, cost: Cost, megabytes: int) -> "Row":
        return self.also(f"{cost.megabytes:.0f} MB", f"under {megabytes} MB", cost.megabytes < megabytes)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"


def at_most(case: str, baseline: str, theirs: float, ours: float, limit: float) -> Row:
    result, target = f"{ours / theirs:.2f}x", f"at most {limit}x"
    return Row(
        case, f"{baseline}: {duration(theirs)}", duration(ours), result, target, ours / theirs <= limit
    )


def faster(case: str, baseline: str, theirs: float, ours: float, factor: float) -> Row:
    result, target = f"{theirs / ours:.2f}x faster", f"{factor}x faster"
    return Row(
        case, f"{baseline}: {duration(theirs)}", duration(ours), result, target, theirs / ours >= factor
    )


def under(case: str, ours: float, limit: float) -> Row:
    return Row(case, "", duration(ours), "", f"under {limit} s", ours < limit)
