"""The peer of `exact`: Storm on the benchmark's federation. Takes its sites, their nodes and the peak demand."""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import stormpy  # type: ignore[import-not-found]

RATES = {+1: 0.0045, -1: 0.0055}


@dataclass
class Federation:
    """`need_w` is the demand of site w's workload, and `at_w_s` the nodes that it holds at site s."""

    sites: int
    nodes: int
    peak: int

    def others(self, home: int) -> list[int]:
        return [site for site in range(self.sites) if site != home]

    def rises(self, w: int) -> Iterator[tuple[str, list[str]]]:
        """Each is a guard, and the holdings that change."""
        yield f"free_{w}>0", [f"at_{w}_{w}+1"]
        for lender in self.others(w):
            # The most idle lender wins, and of equals the first.
            rivals = (f"free_{lender}>=free_{s}+{int(s < lender)}" for s in self.others(w) if s != lender)
            yield " & ".join([f"free_{w}=0", f"free_{lender}>0", *rivals]), [f"at_{w}_{lender}+1"]
        yield "+".join(f"free_{s}" for s in range(self.sites)) + "=0", []

    def falls(self, w: int) -> Iterator[tuple[str, list[str]]]:
        yield f"lack_{w}>0", []
        kept = [f"lack_{w}=0"]
        for site in [*reversed(self.others(w)), w]:
            guard, loss = [*kept, f"at_{w}_{site}>0"], f"at_{w}_{site}-1"
            # The owner's workload comes first, and then the highest priority.
            for heir in [site] * (site != w) + [s for s in reversed(self.others(w)) if s != site]:
                yield " & ".join([*guard, f"lack_{heir}>0"]), [loss, f"at_{heir}_{site}+1"]
                guard.append(f"lack_{heir}=0")
            yield " & ".join(guard), [loss]
            kept.append(f"at_{w}_{site}=0")

    def prism(self) -> Iterator[str]:
        sites = range(self.sites)
        yield "ctmc"
        for one in sites:
            yield f"formula free_{one} = {self.nodes}-({'+'.join(f'at_{w}_{one}' for w in sites)});"
            yield f"formula lack_{one} = need_{one}-({'+'.join(f'at_{one}_{s}' for s in sites)});"
        yield "module all"
        yield from (f"need_{w} : [0..{self.peak}];" for w in sites)
        yield from (f"at_{w}_{s} : [0..{self.nodes}];" for w in sites for s in sites)
        for w in sites:
            for by, edge, ways in [(+1, self.peak, self.rises(w)), (-1, 0, self.falls(w))]:
                for guard, changes in ways:
                    updates = "&".join(f"({it[:-2]}'={it})" for it in [f"need_{w}{by:+}", *changes])
                    yield f"<> need_{w}!={edge} & {guard} -> {RATES[by]} : {updates};"
        yield "endmodule"
        yield f'rewards "violation" true : {"+".join(f"{w + 1}*lack_{w}" for w in sites)}; endrewards'


def main(federation: Federation) -> None:
    Path("model.sm").write_text("\n".join(federation.prism()))
    began = time.perf_counter()
    program = stormpy.parse_prism_program("model.sm")
    formula = stormpy.parse_property('R{"violation"}=? [LRA]', program)
    model = stormpy.build_model(program, [formula])
    answer = stormpy.model_checking(model, formula, only_initial_states=True)
    violation = answer.get_value(model.initial_states[0])
    print(json.dumps({"states": model.nr_states, "violation": violation, "seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    main(Federation(*map(int, sys.argv[1:])))
