"""The limit on the iterations of a Loop or a Scan, towards which those of the loops inside it count."""

from isobrew import limits


class Iterations:
    done = 0

    def expect(self, count: int) -> None:
        """Refuses at once what is sure to pass the limit."""
        limits.within(self.done + count, limits.MAX_ITERATIONS, "the number of iterations, with those of nested loops,")

    def begin_one(self) -> None:
        self.expect(1)
        self.done += 1
