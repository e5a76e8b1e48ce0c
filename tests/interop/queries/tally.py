"""What a run has seen."""

from collections import Counter, defaultdict

VERDICTS = ["right", "error", "unguarded", "FAILED"]


class Tally:
    def __init__(self):
        # The verdicts under each heading, such as ("fault", "panic").
        self.counts = defaultdict(Counter)
        self.failures = []

    def add(self, verdict, *headings):
        for heading in headings:
            self.counts[heading][verdict] += 1

    def fail(self, report):
        self.failures.append(report)
        print(f"FAILED: {report}\n", flush=True)

    def __str__(self):
        lines, last = [], None
        for (group, name), counts in sorted(self.counts.items()):
            if group != last:
                lines += ["", f"{group:48}" + "".join(f"{verdict:>10}" for verdict in VERDICTS)]
            lines += [f"  {name:46}" + "".join(f"{counts[verdict]:10}" for verdict in VERDICTS)]
            last = group
        return "\n".join([*lines, "", f"{len(self.failures)} failures"])
